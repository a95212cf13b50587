"""The behaviour of the Kubernetes API that csi-ghost relies on.

The unit tests trust the simulator, so the same claims run against it (test_simulator.py) and
against a real API server (tests/e2e/test_contract.py). A subclass supplies the fixture `api`, an
administrator's client. `older_api` is one where CSINode counts are immutable, and `restarted_api`
one that has forgotten its first versions. Tests may share a server: each has a name of its own.
"""

import uuid

import pytest

from tests.contract.watches import Actions, Replies, Watches
from tests.e2e.stack import manifests
from tests.e2e.stack.kube_api import (
    ACCESS_REVIEWS,
    ATTACHMENTS,
    CSI_NODES,
    NODES,
    VOLUMES,
    ApiError,
    namespaced,
)

CONFIG_MAPS = namespaced("default", "configmaps")
EVENTS = namespaced("default", "events")
LEASES = namespaced("default", "leases")
MISSING_NAMESPACE = "missing"
OTHER_UID = "00000000-0000-4000-8000-000000000000"
MEBIBYTE = 1024 * 1024


def refusal(call, *args, **kwargs):
    """The HTTP status and the reason with which the server refuses the call."""
    with pytest.raises(ApiError) as refused:
        call(*args, **kwargs)
    assert refused.value.status["code"] == refused.value.code
    return refused.value.code, refused.value.status["reason"]


def names(objects):
    return [one["metadata"]["name"] for one in objects]


def lift(api, fence):
    patch = {"metadata": {"uid": fence["metadata"]["uid"], "finalizers": None}}
    return api.patch(f"{ATTACHMENTS}/{fence['metadata']['name']}", patch)


class Lists:
    @pytest.fixture
    def five(self, api, name):
        """The names of five attachments labelled `batch: name`, made out of order."""
        for index in (3, 0, 4, 1, 2):
            attachment = manifests.attachment(f"{name}-{index}", "pv", "worker-1")
            attachment["metadata"]["labels"] = {"batch": name}
            api.create(ATTACHMENTS, attachment)
        return [f"{name}-{index}" for index in range(5)]

    def read_on(self, api, page):
        pages = [page]
        while token := pages[-1]["metadata"].get("continue"):
            pages.append(api.get(ATTACHMENTS, limit=2, **{"continue": token}))
        return pages

    @pytest.mark.parametrize("path", [NODES, CSI_NODES, VOLUMES, ATTACHMENTS, "/api/v1/pods"])
    def test_empty_list_has_items_and_no_continue_token(self, api, name, path):
        page = api.get(path, labelSelector=f"batch={name}", limit=500)
        assert page["items"] == []
        assert not page["metadata"].get("continue")

    def test_pages_hold_every_object_once_in_order_of_name(self, api, five):
        pages = self.read_on(api, api.get(ATTACHMENTS, limit=2))
        listed = [found for page in pages for found in names(page["items"])]
        assert max(len(page["items"]) for page in pages) == 2
        assert listed == sorted(set(listed))
        assert set(five) <= set(listed)

    def test_later_pages_show_the_state_at_the_first(self, api, name, five):
        first = api.get(ATTACHMENTS, limit=2)
        api.delete(f"{ATTACHMENTS}/{five[-1]}")
        api.create(ATTACHMENTS, manifests.attachment(f"{name}-9", "pv", "worker-1"))
        listed = [found for page in self.read_on(api, first) for found in names(page["items"])]
        assert [found for found in listed if found.startswith(name)] == five

    def test_malformed_continue_token_is_refused(self, api):
        assert refusal(api.get, ATTACHMENTS, limit=2, **{"continue": "?"}) == (400, "BadRequest")

    def test_label_selector_narrows_a_list(self, api, name, five):
        api.create(ATTACHMENTS, manifests.attachment(name, "pv", "worker-1"))
        assert names(api.items(ATTACHMENTS, labelSelector=f"batch={name}")) == five

    def test_pods_of_all_namespaces_are_selected_by_node(self, api, name):
        for namespace, node in [("default", name), ("kube-system", name), ("default", "other")]:
            pod = manifests.pod(f"{name}-on-{node}", "data", nodeName=node)
            api.create(namespaced(namespace, "pods"), pod)
        pods = api.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
        assert [pod["metadata"]["namespace"] for pod in pods] == ["default", "kube-system"]

    def test_attachments_cannot_be_selected_by_node(self, api):
        selector = "spec.nodeName=worker-1"
        assert refusal(api.get, ATTACHMENTS, fieldSelector=selector) == (400, "BadRequest")


class Writes:
    @pytest.fixture
    def ledger(self, api, name):
        return api.create(CONFIG_MAPS, {"metadata": {"name": name}, "data": {"a": "1", "b": "2"}})

    def test_missing_object_is_not_found_and_a_patch_does_not_create_it(self, api, name):
        path = f"{ATTACHMENTS}/{name}"
        assert refusal(api.patch, path, {"metadata": {"finalizers": None}}) == (404, "NotFound")
        assert refusal(api.delete, path) == (404, "NotFound")
        assert refusal(api.get, path) == (404, "NotFound")

    def test_second_create_loses_and_changes_nothing(self, api, name, ledger):
        rival = {"metadata": {"name": name}, "data": {}}
        assert refusal(api.create, CONFIG_MAPS, rival) == (409, "AlreadyExists")
        assert api.get(f"{CONFIG_MAPS}/{name}") == ledger

    def test_create_in_a_missing_namespace_is_not_found(self, api, name):
        path = namespaced(MISSING_NAMESPACE, "configmaps")
        assert refusal(api.create, path, {"metadata": {"name": name}}) == (404, "NotFound")

    def test_merge_patch_sets_removes_and_keeps_keys(self, api, name, ledger):
        patched = api.patch(f"{CONFIG_MAPS}/{name}", {"data": {"a": None, "c": "3"}})
        assert patched["data"] == {"b": "2", "c": "3"}
        assert patched["metadata"]["uid"] == ledger["metadata"]["uid"]

    def test_one_of_two_patches_from_one_resource_version_wins(self, api, name, ledger):
        path, read = f"{CONFIG_MAPS}/{name}", ledger["metadata"]["resourceVersion"]
        won = api.patch(path, {"metadata": {"resourceVersion": read}, "data": {"a": "first"}})
        late = {"metadata": {"resourceVersion": read}, "data": {"a": "second"}}
        assert refusal(api.patch, path, late) == (409, "Conflict")
        assert api.get(path) == won

    def test_patch_that_changes_nothing_keeps_the_resource_version(self, api, name, ledger):
        assert api.patch(f"{CONFIG_MAPS}/{name}", {"data": {"a": "1"}}) == ledger

    def test_config_map_holds_one_mebibyte_and_no_more(self, api, name, ledger):
        path = f"{CONFIG_MAPS}/{name}"
        full = api.patch(path, {"data": {"a": "x" * (MEBIBYTE - 100)}})
        too_much = {"data": {"a": "x" * (MEBIBYTE + 1)}}
        assert refusal(api.patch, path, too_much) == (422, "Invalid")
        assert api.get(path)["metadata"] == full["metadata"]

    def test_status_of_a_new_attachment_is_dropped(self, api, name):
        attachment = manifests.attachment(name, "pv", "worker-1") | {"status": {"attached": True}}
        assert api.create(ATTACHMENTS, attachment)["status"] == {"attached": False}

    def test_status_changes_only_through_its_subresource(self, api, name):
        api.create(ATTACHMENTS, manifests.attachment(name, "pv", "worker-1"))
        path, attached = f"{ATTACHMENTS}/{name}", {"status": {"attached": True}}
        assert api.patch(path, attached)["status"] == {"attached": False}
        assert api.patch(f"{path}/status", attached)["status"] == {"attached": True}

    def test_delete_without_finalizers_is_immediate(self, api, name):
        api.create(ATTACHMENTS, manifests.attachment(name, "pv", "worker-1"))
        api.delete(f"{ATTACHMENTS}/{name}")
        assert api.find(f"{ATTACHMENTS}/{name}") is None


class Leases:
    def lease(self, name, renewed="2030-01-01T00:00:00.000000Z", seconds=90):
        spec = {"holderIdentity": "a", "leaseDurationSeconds": seconds, "renewTime": renewed}
        return {"metadata": {"name": name}, "spec": spec}

    def test_one_of_two_rivals_takes_a_released_lease(self, api, name):
        api.create(LEASES, self.lease(name))
        released = api.patch(f"{LEASES}/{name}", {"spec": {"holderIdentity": None}})
        read = {"resourceVersion": released["metadata"]["resourceVersion"]}
        first, second = ({"metadata": read, "spec": {"holderIdentity": who}} for who in "bc")
        assert "holderIdentity" not in released["spec"]
        assert api.patch(f"{LEASES}/{name}", first)["spec"]["holderIdentity"] == "b"
        assert refusal(api.patch, f"{LEASES}/{name}", second) == (409, "Conflict")

    def test_renew_time_needs_its_microseconds(self, api, name):
        lease = self.lease(name, renewed="2030-01-01T00:00:00Z")
        assert refusal(api.create, LEASES, lease) == (400, "BadRequest")

    def test_duration_must_be_positive(self, api, name):
        assert refusal(api.create, LEASES, self.lease(name, seconds=0)) == (422, "Invalid")


class Events:
    def event(self, name, **subject):
        return {
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", "name": "subject", **subject},
            "reason": "GhostHeld",
            "type": "Normal",
            "count": 1,
        }

    def test_event_about_a_node_goes_to_default_and_can_be_counted_up(self, api, name):
        api.create(EVENTS, self.event(name, kind="Node"))
        assert api.patch(f"{EVENTS}/{name}", {"count": 2})["count"] == 2

    def test_event_must_be_in_the_namespace_of_its_subject(self, api, name):
        event = self.event(name, kind="PersistentVolumeClaim", namespace="kube-system")
        assert refusal(api.create, EVENTS, event) == (422, "Invalid")
        assert names([api.create(namespaced("kube-system", "events"), event)]) == [name]

    def test_generated_names_differ(self, api, name):
        event = self.event(name, kind="Node") | {"metadata": {"generateName": f"{name}."}}
        first, second = names(api.create(EVENTS, event) for _ in range(2))
        assert first != second
        assert first.startswith(f"{name}.")


class Access:
    """A subclass also supplies `node_reader`, a client that may list nodes and nothing else."""

    def allowed(self, api, **attributes):
        review = api.create(ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return review["status"]["allowed"]

    def test_review_allows_what_the_server_allows(self, node_reader):
        assert self.allowed(node_reader, verb="list", resource="nodes")
        assert node_reader.get(NODES)["kind"] == "NodeList"

    def test_review_denies_what_the_server_forbids(self, node_reader, name):
        attachments = {"group": "storage.k8s.io", "resource": "volumeattachments"}
        fence = manifests.fence(name, "worker-1")
        assert not self.allowed(node_reader, verb="create", **attachments)
        assert refusal(node_reader.create, ATTACHMENTS, fence) == (403, "Forbidden")

    def test_unknown_token_is_unauthorized(self, api):
        assert refusal(api.with_token("unknown").get, NODES) == (401, "Unauthorized")


class Fences:
    def raise_fence(self, api, handle):
        created = api.create(ATTACHMENTS, manifests.fence(handle, "worker-1"))["metadata"]
        return api.delete(f"{ATTACHMENTS}/{created['name']}", preconditions={"uid": created["uid"]})

    @pytest.fixture
    def real(self, name):
        """The attachment that the controller would make for the volume that `name` fences."""
        return manifests.attachment(manifests.attachment_name(name, "worker-1"), "pv", "worker-1")

    @pytest.fixture
    def path(self, real):
        return f"{ATTACHMENTS}/{real['metadata']['name']}"

    def test_deleted_fence_is_listed_as_terminating(self, api, name):
        uid = self.raise_fence(api, name)["metadata"]["uid"]
        (listed,) = [one for one in api.items(ATTACHMENTS) if one["metadata"]["uid"] == uid]
        assert listed["metadata"]["deletionTimestamp"]
        assert listed["metadata"]["finalizers"] == [manifests.FENCE_FINALIZER]

    def test_fence_keeps_the_real_attachment_out_until_it_is_lifted(self, api, name, real, path):
        fence = self.raise_fence(api, name)
        assert refusal(api.create, ATTACHMENTS, real) == (409, "AlreadyExists")
        lift(api, fence)
        assert api.find(path) is None
        assert api.create(ATTACHMENTS, real)["metadata"]["uid"] != fence["metadata"]["uid"]

    def test_real_attachment_keeps_the_fence_out(self, api, name, real):
        api.create(ATTACHMENTS, real)
        assert refusal(self.raise_fence, api, name) == (409, "AlreadyExists")

    def test_fence_outlasts_the_controllers_delete(self, api, name, path):
        fence = self.raise_fence(api, name)
        api.delete(path)
        assert api.get(path) == fence

    def test_fence_that_was_never_deleted_outlasts_its_finalizer(self, api, name, path):
        lift(api, api.create(ATTACHMENTS, manifests.fence(name, "worker-1")))
        assert "finalizers" not in api.get(path)["metadata"]

    def test_delete_by_another_uid_spares_the_real_attachment(self, api, real, path):
        created = api.create(ATTACHMENTS, real)
        assert refusal(api.delete, path, preconditions={"uid": OTHER_UID}) == (409, "Conflict")
        assert api.get(path) == created

    def test_second_lift_spares_the_real_attachment_that_followed(self, api, name, real, path):
        fence = self.raise_fence(api, name)
        lift(api, fence)
        real["metadata"]["finalizers"] = ["external-attacher/csi-proxmox-sinextra-dev"]
        successor = api.create(ATTACHMENTS, real)
        assert refusal(lift, api, fence) == (422, "Invalid")
        assert api.get(path) == successor

    def test_terminating_fence_takes_no_new_finalizer(self, api, name, path):
        self.raise_fence(api, name)
        patch = {"metadata": {"finalizers": [manifests.FENCE_FINALIZER, "example.com/other"]}}
        assert refusal(api.patch, path, patch) == (422, "Invalid")

    def test_attacher_of_a_fence_cannot_change(self, api, name, path):
        self.raise_fence(api, name)
        patch = {"spec": {"attacher": manifests.DRIVER}}
        assert refusal(api.patch, path, patch) == (422, "Invalid")

    def test_inline_source_needs_an_access_mode(self, api, name):
        fence = manifests.fence(name, "worker-1")
        del fence["spec"]["source"]["inlineVolumeSpec"]["accessModes"]
        assert refusal(api.create, ATTACHMENTS, fence) == (422, "Invalid")


class KubernetesContract(Lists, Writes, Leases, Events, Access, Fences, Watches, Replies, Actions):
    @pytest.fixture
    def name(self):
        return f"test-{uuid.uuid4().hex[:12]}"
