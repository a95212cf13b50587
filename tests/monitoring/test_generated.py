"""The chart and the wheel carry real copies of the rules, routes and dashboards."""

import pytest

import alerts.generate
import grafana.generate
from tests.monitoring.shipped import ALERTMANAGER_FILE, ROOT, RULE_FILE, load

GENERATED = alerts.generate.generated() | grafana.generate.generated()
CHART = ROOT / "deploy/helm/csi-ghost/files"


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_generated_file_is_current_and_no_symlink(path):
    assert path.read_text() == GENERATED[path], "run `make generate`"
    assert path.resolve() == path


@pytest.mark.parametrize(
    ("copy", "source"),
    [
        (CHART / "rules.yml", RULE_FILE),
        (CHART / "alertmanagerconfig.yml", ROOT / "alerts/alertmanagerconfig.yml"),
        (ROOT / "ghostctl/demo/rules.yml", RULE_FILE),
        (ROOT / "ghostctl/demo/alertmanager.yml", ALERTMANAGER_FILE),
    ],
)
def test_a_copy_says_what_its_source_says(copy, source):
    assert load(copy) == load(source)


def test_no_file_outlives_its_source():
    folders = [CHART, grafana.generate.FOLDER]
    on_disk = {path for folder in folders for path in folder.rglob("*") if path.is_file()}
    assert on_disk <= GENERATED.keys()
