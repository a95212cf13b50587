"""Writes the dashboards' JSON: `python -m grafana.generate`."""

import json
from pathlib import Path

from grafana.occupancy import OCCUPANCY
from grafana.panels import Json
from grafana.remediation import REMEDIATION

FOLDER = Path(__file__).with_name("dashboards")
DASHBOARDS = {FOLDER / "occupancy.json": OCCUPANCY, FOLDER / "remediation.json": REMEDIATION}


def render(dashboard: Json) -> str:
    return json.dumps(dashboard, indent=2) + "\n"


if __name__ == "__main__":
    for path, dashboard in DASHBOARDS.items():
        path.write_text(render(dashboard))
