"""Finding the API server, and what is said when that goes wrong."""

import base64

import pytest
import trustme
import yaml


@pytest.fixture
def scan_with(lab, ghostctl):
    def scan(change):
        lab.load("healthy")
        config, path = lab.config(), lab.directory / "kubeconfig"
        kubeconfig = yaml.safe_load(path.read_text())
        text = change(kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"])
        path.write_text(text or yaml.safe_dump(kubeconfig))
        result = ghostctl("scan", "-c", config)
        assert not result.says("5ec2e7")
        return result

    return scan


def _other_authority(cluster, _user):
    cluster["certificate-authority-data"] = base64.b64encode(trustme.CA().cert_pem.bytes()).decode()


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda _, user: user.update(token="5ec2e7"), 3, "renew the credentials"),
        (lambda _, user: user.update(token="5ec2e7\n"), 3, "remove any line break"),
        (_other_authority, 3, "CERTIFICATE_VERIFY_FAILED"),
        (lambda *_: "users: [{token: '5ec2e7", 2, "kubernetes.kubeconfig: cannot load"),
    ],
    ids=["wrong token", "line break", "untrusted", "not YAML"],
)
def test_a_bad_kubeconfig_names_the_cause_and_not_the_token(scan_with, change, status, words):
    result = scan_with(change)
    assert (result.status, result.says(words)) == (status, True)
