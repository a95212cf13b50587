"""The shipped rules, fed with what the exporter really says of each field case."""

import json

import pytest
import yaml

from tests.e2e.stack.process import ROOT, run
from tests.lab import Scrape

CROWDED = {"Disk", "VmDisksHigh"}


def selector(sample):
    labels = ",".join(f"{key}={json.dumps(value)}" for key, value in sample.labels.items())
    return f"{sample.name}{{{labels}}}"


@pytest.mark.parametrize(
    ("name", "alerts"),
    [
        ("healthy", set()),
        ("shared-proxmox", set()),
        ("slots-exhausted", CROWDED | {"VmDisksCritical", "VmNoFreeSlots"}),
        ("crowded-vm", CROWDED),
        ("hidden-ghost", {"Disk"}),
        ("vm-destroyed", {"UnmappedNode"}),
        ("wedged-attach", {"NotInQemu"}),
        ("poisoned-slot", {"HalfAttached"}),
        ("stuck-drain", {"StuckDetaching"}),
        ("node-deleted", {"Stranded", "UnresolvedAttachment"}),
        ("etcd-restored", CROWDED | {"Storm"}),
    ],
)
def test_a_field_case_fires_these_alerts_and_no_others(lab, tmp_path, name, alerts):
    lab.load(name)
    exporter = lab.exporter()
    exporter.refresher.refresh()
    series = [
        {"series": selector(sample), "values": f"{sample.value:.0f}+0x20"}
        for sample in Scrape(exporter.metrics()).samples
    ]
    firing = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing",alertname!~".*Remediator.*"})',
        "eval_time": "20m",
        "exp_samples": [{"labels": f'{{alertname="CsiGhost{a}"}}', "value": 1} for a in alerts],
    }
    suite = {
        "rule_files": [str(ROOT / "alerts/csi-ghost.rules.yml")],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [firing]}],
    }
    (tmp_path / "suite.yml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in run(["promtool", "test", "rules", tmp_path / "suite.yml"]).stdout
