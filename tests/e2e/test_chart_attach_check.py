"""What the chart renders for the attach check, with no cluster."""

import base64

import pytest
from cryptography import x509

from tests.e2e.stack.process import run
from tests.e2e.test_chart import (
    CA_BUNDLE,
    CERT_MANAGER,
    CHART,
    CRONJOB,
    MINIMAL,
    OWN_CERTIFICATE,
    flags,
    kinds,
    pod,
    render,
    secrets_mounted,
    settings,
)

NAME, HOST = "csi-ghost-attach-check", "csi-ghost-remediator.storage.svc"
WEBHOOKS = "ValidatingWebhookConfiguration", NAME


def client_config(objects):
    first, second = (entry["clientConfig"] for entry in objects[WEBHOOKS]["webhooks"])
    assert first == second
    return first


def test_the_webhooks_lead_to_the_service_that_the_charts_certificate_names():
    objects = render()
    config, secret = client_config(objects), objects["Secret", NAME]["data"]
    service = config["service"]
    assert f"{service['name']}.{service['namespace']}.svc" == HOST
    ports = objects["Service", service["name"]]["spec"]["ports"]
    assert {one["port"]: one["targetPort"] for one in ports}[service["port"]] == "attach"
    assert config["caBundle"] == secret["tls.crt"]
    certificate = x509.load_pem_x509_certificate(base64.b64decode(secret["tls.crt"]))
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert names.get_values_for_type(x509.DNSName) == [HOST]


def test_ones_own_secret_is_mounted_and_its_ca_trusted():
    objects = render(*OWN_CERTIFICATE)
    assert base64.b64decode(client_config(objects)["caBundle"]).decode() == CA_BUNDLE
    assert "own" in secrets_mounted(objects, "remediator")
    assert ("Secret", NAME) not in objects


@pytest.mark.parametrize("issuer", [None, "internal"])
def test_cert_manager_makes_the_certificate_and_fills_in_the_ca(issuer):
    own = [f"attachCheck.tls.certManager.issuerRef.name={issuer}"] if issuer else []
    objects = render(CERT_MANAGER, *own)
    spec = objects["Certificate", NAME]["spec"]
    assert (spec["dnsNames"], spec["issuerRef"]["name"]) == ([HOST], issuer or NAME)
    assert (("Issuer", NAME) in objects) == (issuer is None)
    assert spec["secretName"] in secrets_mounted(objects, "remediator")
    annotations = objects[WEBHOOKS]["metadata"]["annotations"]
    assert annotations == {"cert-manager.io/inject-ca-from": f"storage/{NAME}"}
    assert "caBundle" not in client_config(objects)
    assert ("Secret", NAME) not in objects


def test_the_api_server_gets_in_however_narrow_the_web_port_is():
    def ingress(*values):
        return render(*values)["NetworkPolicy", "csi-ghost-remediator"]["spec"]["ingress"][1]

    assert ingress("networkPolicy.from[0].podSelector.matchLabels.app=prometheus") == {
        "ports": [{"port": 19623}]
    }
    narrowed = ingress("attachCheck.from[0].ipBlock.cidr=192.0.2.0/24")
    assert narrowed["from"] == [{"ipBlock": {"cidr": "192.0.2.0/24"}}]


def test_two_replicas_keep_apart_if_they_can_and_nothing_holds_up_their_eviction():
    objects = render()
    assert objects["Deployment", "csi-ghost-remediator"]["spec"]["replicas"] == 2
    [spread] = pod(objects, "remediator")["spec"]["topologySpreadConstraints"]
    assert spread["topologyKey"] == "kubernetes.io/hostname"
    assert spread["whenUnsatisfiable"] == "ScheduleAnyway"
    assert "PodDisruptionBudget" not in kinds(objects)


@pytest.mark.parametrize("value", ["attachCheck.enabled=false", CRONJOB])
def test_without_the_check_nothing_of_it_is_left(value):
    objects = render(value, CERT_MANAGER)
    assert [key for key in objects if NAME in key] == []
    assert "attach_check" not in settings(objects, "remediator")
    assert "19623" not in str(objects)
    rules = objects["ClusterRole", "csi-ghost-remediator"]["rules"]
    assert "get" not in {verb for rule in rules for verb in rule["verbs"]}


def test_a_cluster_that_would_drop_the_conditions_is_told_how_to_do_without_the_check():
    values = flags([MINIMAL, "admissionPolicy.enabled=false"])
    command = ["helm", "template", CHART, "--kube-version=1.27.9", *values]
    assert "attachCheck.enabled=false" in run(command, expect=1).stderr
    assert WEBHOOKS[0] not in run([*command, "--set=attachCheck.enabled=false"]).stdout
