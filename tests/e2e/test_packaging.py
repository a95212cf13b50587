"""A release as its script builds it, and as users install it: away from the checkout."""

import json
import re
import stat
import sys
import tarfile
import zipfile

import pytest
import yaml

from csi_ghost import __version__
from tests.e2e.stack.control_plane import ControlPlane
from tests.e2e.stack.process import ROOT, STACK, environment, run
from tests.e2e.test_chart import DASHBOARDS, OPERATOR, alerts, by_name, container, kinds, render
from tests.e2e.test_chart_install import Release

RELAY = "built-in relay"
IMAGE_PYTHON = STACK / "python/bin/python"
SCRIPTS = ROOT / "deploy/release"
WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())

# GitHub allows no owner to start with a hyphen, so this one is nobody's.
TAGGED = {"GITHUB_REPOSITORY": "-Example/Ghost", "GITHUB_REF_NAME": f"v{__version__}"}
IMAGE = f"ghcr.io/-example/ghost:{__version__}"
DIGEST = f"sha256:{'0' * 64}"
RUNBOOKS = f"https://github.com/-Example/Ghost/blob/v{__version__}/docs/runbooks.md"
CHART = f"csi-ghost-{__version__}.tgz"
WHEEL = f"csi_ghost-{__version__}-py3-none-any.whl"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    env = TAGGED | {"DIST": str(directory), "IMAGE_DIGEST": DIGEST}
    run([SCRIPTS / "build.sh"], env=env, timeout=600)
    return directory


def install(python, requirement, directory):
    """Install into a new virtual environment, and return the directory of its commands."""
    commands = directory / "venv" / "bin"
    run([python, "-m", "venv", "--without-pip", commands.parent])
    pip = [sys.executable, "-m", "pip", f"--python={commands / 'python'}"]
    constraints = f"--constraint={ROOT / 'constraints.txt'}"
    run([*pip, "install", "--no-compile", constraints, requirement], cwd=directory, timeout=600)
    return commands


def demo(commands, path):
    """What `ghostctl demo` prints, with its line breaks undone."""
    env = {"PATH": path, "PYTHONPATH": ""}
    result = run([commands / "ghostctl", "demo"], env=env, cwd=commands.parent, timeout=300)
    return " ".join(result.stdout.split())


def test_workflows_and_scripts_pass_their_linters():
    assert run(["actionlint", *WORKFLOWS], cwd=ROOT).stdout == ""
    scripts = [*SCRIPTS.iterdir(), ROOT / ".ci/run", ROOT / "tests/e2e/install.sh"]
    scripts.append(ROOT / "deploy/proxmox-setup.sh")
    assert run(["shellcheck", "--source-path=SCRIPTDIR", *scripts]).stdout == ""


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_every_action_is_pinned_to_a_commit_and_no_job_can_write_by_default(path):
    workflow = yaml.safe_load(path.read_text())
    steps = [step for job in workflow["jobs"].values() for step in job.get("steps", [])]
    pins = {len(step["uses"].partition("@")[2]) for step in steps if "uses" in step}
    assert pins == {40}
    assert "write" not in workflow["permissions"].values()


@pytest.mark.parametrize("script", ["image.sh", "build.sh", "publish.sh"])
@pytest.mark.parametrize(
    ("env", "complaint"),
    [
        ({"GITHUB_REPOSITORY": ""}, "Set GITHUB_REPOSITORY"),
        ({"GITHUB_REF_NAME": "v9.9.9"}, f"says {__version__}"),
    ],
)
def test_a_release_needs_an_owner_and_the_tag_of_its_version(script, env, complaint):
    assert complaint in run([SCRIPTS / script], env=TAGGED | env, expect=2).stderr


def test_a_release_has_every_artifact_but_the_image_each_with_its_checksum(dist):
    checked = run(["sha256sum", "--check", "SHA256SUMS"], cwd=dist).stdout
    assert set(re.findall(r"(.+): OK", checked)) == {
        WHEEL,
        f"csi_ghost-{__version__}.tar.gz",
        "csi-ghost.spdx.json",
        CHART,
        "csi-ghost.yaml",
        "csi-ghost-cert-manager.yaml",
        "csi-ghost.rules.yml",
        "prometheusrule.yml",
        "alertmanager.yml",
        "alertmanagerconfig.yml",
        "dashboard-node.json",
        "dashboard-occupancy.json",
        "dashboard-remediation.json",
        "proxmox-setup.sh",
    }


def test_the_sbom_lists_what_is_installed_and_no_development_tool(dist):
    packages = json.loads((dist / "csi-ghost.spdx.json").read_text())["packages"]
    versions = {one["name"]: one["versionInfo"] for one in packages}
    assert versions["csi-ghost"] == __version__
    assert f"aiohttp=={versions['aiohttp']}\n" in (ROOT / "constraints.txt").read_text()
    assert "pytest" not in versions


def test_the_released_chart_names_its_image_and_its_runbooks(dist):
    objects = render(*OPERATOR, DASHBOARDS, chart=dist / CHART)
    assert container(objects, "exporter")["image"] == IMAGE
    plain = yaml.safe_load((dist / "csi-ghost.rules.yml").read_text())
    wrapped = yaml.safe_load((dist / "prometheusrule.yml").read_text())
    assert wrapped["spec"] == plain
    as_files = alerts({("PrometheusRule", "csi-ghost"): wrapped})
    for name, rule in alerts(objects).items():
        assert rule["annotations"]["runbook_url"] == f"{RUNBOOKS}#{name.lower()}"
        assert rule["annotations"] == as_files[name]["annotations"]
    run(["promtool", "check", "rules", dist / "csi-ghost.rules.yml"])
    for name in ("node", "occupancy", "remediation"):
        [text] = objects["ConfigMap", f"csi-ghost-{name}-dashboard"]["data"].values()
        assert RUNBOOKS in text
        assert json.loads(text) == json.loads((dist / f"dashboard-{name}.json").read_text())


def test_the_plain_manifests_hold_no_secret_and_are_accepted(dist, tmp_path):
    objects = by_name((dist / "csi-ghost.yaml").read_text())
    assert "Secret" not in kinds(objects)
    assert container(objects, "remediator")["image"] == f"{IMAGE}@{DIGEST}"
    with ControlPlane(tmp_path, controllers=False) as plane:
        release = Release(plane, "csi-ghost")
        release.run("kubectl", "apply", f"--filename={dist / 'csi-ghost.yaml'}")
        assert len(release.objects()) == len(objects)


def test_the_manifests_with_the_attach_check_leave_its_key_to_cert_manager(dist):
    plain, checked = (
        by_name((dist / name).read_text())
        for name in ("csi-ghost.yaml", "csi-ghost-cert-manager.yaml")
    )
    added = {"Issuer", "Certificate", "ValidatingWebhookConfiguration"}
    assert kinds(checked.keys() - plain.keys()) == added


def test_no_archive_holds_a_symlink(dist):
    with zipfile.ZipFile(dist / WHEEL) as wheel:
        assert not any(stat.S_ISLNK(one.external_attr >> 16) for one in wheel.infolist())
    # A wheel would hide one by copying its target. The source distribution keeps it.
    for name in (CHART, f"csi_ghost-{__version__}.tar.gz"):
        with tarfile.open(dist / name) as archive:
            assert [one.name for one in archive if one.issym()] == []


def test_demo_from_the_wheel_on_the_images_python_uses_the_prometheus_on_path(dist, tmp_path):
    [version] = set(re.findall(r"FROM python:([\d.]+)", (ROOT / "Dockerfile").read_text()))
    assert run([IMAGE_PYTHON, "--version"]).stdout.startswith(f"Python {version}.")
    commands = install(IMAGE_PYTHON, dist / WHEEL, tmp_path)
    path = f"{commands}:{environment()['PATH']}"

    output = demo(commands, path)

    assert "Prometheus and Alertmanager" in output
    assert RELAY not in output
    assert __version__ in run(["kubectl", "ghost", "--version"], env={"PATH": path}).stdout


def test_demo_from_a_git_url_needs_no_other_program(tmp_path):
    commands = install(sys.executable, f"git+{ROOT.as_uri()}", tmp_path)

    assert RELAY in demo(commands, path=str(commands))
