"""The files that users install, read from disk rather than from their generators."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
ALERTS_FOLDER = ROOT / "alerts"
RULE_FILE = ALERTS_FOLDER / "csi-ghost.rules.yml"
ALERTMANAGER_FILE = ALERTS_FOLDER / "alertmanager.yml"
RULE_TESTS = sorted((ALERTS_FOLDER / "tests").glob("*.yml"))


def load(path):
    return yaml.safe_load(path.read_text())


RULES = load(RULE_FILE)
ALERTS = {
    rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"] if "alert" in rule
}
DASHBOARDS = {
    name: json.loads((ROOT / "grafana" / "dashboards" / f"{name}.json").read_text())
    for name in ("occupancy", "remediation")
}
PANELS = {
    f"{name}: {panel['title']}": panel
    for name, dashboard in DASHBOARDS.items()
    for panel in dashboard["panels"]
    if panel["type"] != "row"
}
QUERIES = {
    f"{title} {target['refId']}": target
    for title, panel in PANELS.items()
    for target in panel["targets"]
}
STATS = [title for title, panel in PANELS.items() if panel["type"] == "stat"]
