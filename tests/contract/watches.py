"""The part of the contract that the cache, the clock and the actions' patches rely on."""

import gzip
import json
import ssl
import time
from email.utils import parsedate_to_datetime

import pytest
import urllib3

from tests.e2e.stack import manifests
from tests.e2e.stack.kube_api import ATTACHMENTS, CSI_DRIVERS, CSI_NODES, ApiError, namespaced


def get(api, path, accept_encoding="identity", **query):
    """The reply once its headers are in."""
    pool = urllib3.PoolManager(
        ssl_context=ssl.create_default_context(cadata=api.ca_pem), timeout=30
    )
    headers = {"Authorization": f"Bearer {api.token}", "Accept-Encoding": accept_encoding}
    return pool.request("GET", api.url + path, fields=query, headers=headers, preload_content=False)


def watch(api, path, version, seconds=1, **query):
    return get(api, path, watch="true", resourceVersion=version, timeoutSeconds=seconds, **query)


def events(reply):
    return [json.loads(line) for line in reply]


def version_of(found):
    return int(found["metadata"]["resourceVersion"])


def code(call, *args):
    with pytest.raises(ApiError) as refused:
        call(*args)
    return refused.value.code


class Watches:
    def test_watch_tells_each_change_since_a_list_and_ends_on_time(self, api, name):
        listed = api.get(ATTACHMENTS, fieldSelector=f"metadata.name={name}", limit=1)
        created = api.create(ATTACHMENTS, manifests.attachment(name, "pv", "worker-1"))
        start = time.monotonic()
        reply = watch(api, ATTACHMENTS, version_of(listed), 3, allowWatchBookmarks="true")
        patched = api.patch(f"{ATTACHMENTS}/{name}/status", {"status": {"attached": True}})
        api.delete(f"{ATTACHMENTS}/{name}")
        told = events(reply)
        added, modified, deleted = (e for e in told if e["type"] != "BOOKMARK")
        assert (listed["items"], "Content-Length" in reply.headers) == ([], False)
        assert added == {"type": "ADDED", "object": created}
        assert modified == {"type": "MODIFIED", "object": patched}
        assert deleted["type"] == "DELETED"
        assert version_of(deleted["object"]) > version_of(patched)
        bookmarks = [e["object"] for e in told if e["type"] == "BOOKMARK"]
        assert version_of(bookmarks[-1]) >= version_of(listed)
        assert time.monotonic() - start >= 3

    def test_pod_that_leaves_a_selection_is_deleted_from_it(self, api, name):
        pods, selector = namespaced("default", "pods"), f"spec.nodeName={name},status.phase!=Failed"
        start = version_of(api.create(pods, manifests.pod(name, "data", nodeName=name)))
        api.create(pods, manifests.pod(f"{name}-other", "data", nodeName="other"))
        api.patch(f"{pods}/{name}/status", {"status": {"phase": "Failed"}})
        told = events(watch(api, "/api/v1/pods", start, fieldSelector=selector))
        assert [(e["type"], e["object"]["metadata"]["name"]) for e in told] == [("DELETED", name)]

    def test_expired_version_is_an_error_event_in_a_200(self, restarted_api):
        reply = watch(restarted_api, ATTACHMENTS, 1)
        [event] = events(reply)
        assert (reply.status, event["type"], event["object"]["code"]) == (200, "ERROR", 410)

    def test_watch_from_the_future_stays_silent(self, api, name):
        reply = watch(api, ATTACHMENTS, version_of(api.get(ATTACHMENTS)) + 10**6)
        api.create(ATTACHMENTS, manifests.attachment(name, "pv", "worker-1"))
        assert (reply.status, events(reply)) == (200, [])

    def test_watching_is_a_right_of_its_own(self, node_reader):
        assert watch(node_reader, "/api/v1/nodes", 1).status == 403


class Replies:
    @pytest.mark.parametrize("suffix", ["", "/missing"])
    def test_reply_is_dated(self, api, suffix):
        before = int(time.time())
        date = get(api, ATTACHMENTS + suffix).headers["Date"]
        assert before <= parsedate_to_datetime(date).timestamp() <= time.time()

    @pytest.mark.parametrize(
        ("kibibytes", "asked", "given"),
        [(130, "gzip", True), (130, "identity", False), (120, "gzip", False)],
    )
    def test_only_a_long_reply_is_compressed(self, api, name, kibibytes, asked, given):
        path, data = namespaced("default", "configmaps"), {"a": "x" * 1024 * kibibytes}
        api.create(path, {"metadata": {"name": name}, "data": data})
        body = get(api, f"{path}/{name}", asked).read(decode_content=False)
        assert json.loads(gzip.decompress(body) if given else body)["data"] == data


class Actions:
    @pytest.fixture
    def csi_node(self, api, name):
        return api.create(CSI_NODES, manifests.csi_node(name))

    def change(self, api, csi_node, **fields):
        metadata = csi_node["metadata"]
        patch = {
            "metadata": {
                "resourceVersion": metadata["resourceVersion"],
                "annotations": {"a": "24"},
            },
            "spec": {"drivers": [csi_node["spec"]["drivers"][0] | fields]},
        }
        return api.patch(f"{CSI_NODES}/{metadata['name']}", patch)

    def test_status_patch_drops_the_metadata_and_heeds_the_version(self, api, name):
        path = f"{ATTACHMENTS}/{name}/status"
        api.create(ATTACHMENTS, manifests.attachment(name, "pv", "worker-1"))
        read = api.patch(path, {"status": {"attached": True, "attachmentMetadata": {"lun": "3"}}})
        checked = {"metadata": {"resourceVersion": read["metadata"]["resourceVersion"]}}
        cleared = api.patch(path, checked | {"status": {"attachmentMetadata": None}})
        assert cleared["status"] == {"attached": True}
        assert code(api.patch, path, checked | {"status": {"attached": False}}) == 409

    def test_count_and_annotation_change_together_from_one_version(self, api, csi_node):
        changed = self.change(api, csi_node, allocatable={"count": 0})
        assert changed["spec"]["drivers"][0]["allocatable"] == {"count": 0}
        assert changed["metadata"]["annotations"] == {"a": "24"}
        assert code(self.change, api, csi_node) == 409

    @pytest.mark.parametrize("fields", [{"nodeID": "other"}, {"allocatable": {"count": -1}}])
    def test_other_changes_to_a_driver_s_entry_are_invalid(self, api, csi_node, fields):
        assert code(lambda: self.change(api, csi_node, **fields)) == 422

    def test_count_is_immutable_on_an_older_server(self, older_api, name):
        csi_node = older_api.create(CSI_NODES, manifests.csi_node(name))
        with pytest.raises(ApiError, match=r"422 Invalid: .*field is immutable"):
            self.change(older_api, csi_node, allocatable={"count": 3})

    def test_drivers_and_claims_are_served(self, api, name):
        api.create(CSI_DRIVERS, manifests.csi_driver() | {"metadata": {"name": name}})
        claims = namespaced("default", "persistentvolumeclaims")
        assert api.get(f"{CSI_DRIVERS}/{name}")["spec"]["attachRequired"]
        assert api.create(claims, manifests.claim(name, "pv"))["status"] == {"phase": "Pending"}
