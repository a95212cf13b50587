"""Writes the dashboards' JSON, and the chart's copy of it: `python -m grafana.generate`."""

import json
from pathlib import Path

from grafana.node import NODE_DASHBOARD
from grafana.occupancy import OCCUPANCY
from grafana.panels import Json
from grafana.remediation import REMEDIATION

FOLDER = Path(__file__).with_name("dashboards")
CHART_FOLDER = FOLDER.parents[1] / "deploy/helm/csi-ghost/files/dashboards"
DASHBOARDS = {
    FOLDER / "occupancy.json": OCCUPANCY,
    FOLDER / "node.json": NODE_DASHBOARD,
    FOLDER / "remediation.json": REMEDIATION,
}


def render(dashboard: Json) -> str:
    return json.dumps(dashboard, indent=2) + "\n"


def generated() -> dict[Path, str]:
    return {
        folder / path.name: render(dashboard)
        for folder in (FOLDER, CHART_FOLDER)
        for path, dashboard in DASHBOARDS.items()
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
