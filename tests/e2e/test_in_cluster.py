"""A pod's own credentials, against the real API server. Only their folder is moved."""

from contextlib import closing
from urllib.parse import urlsplit

from kubernetes.config import incluster_config

from csi_ghost.kube.lists import read_fences
from csi_ghost.kube.writer import Kube
from csi_ghost.settings import KubernetesSettings


def test_a_service_account_is_used_where_no_kubeconfig_is_set(control_plane, tmp_path, monkeypatch):
    api = control_plane.api
    for name, content in (
        ("SERVICE_TOKEN_FILENAME", api.token),
        ("SERVICE_CERT_FILENAME", api.ca_pem),
    ):
        (tmp_path / name).write_text(content)
        monkeypatch.setattr(incluster_config, name, str(tmp_path / name))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", urlsplit(api.url).hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(api.url).port))
    with closing(Kube(KubernetesSettings())) as kube:
        assert read_fences(kube) == []
