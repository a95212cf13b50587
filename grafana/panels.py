"""Grafana's JSON for the few kinds of panel that the dashboards use.

Label values come from the cluster, so they go only where Grafana shows plain text: table cells
and legends. There are no Markdown cells or text panels.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana.navigation import (
    ANNOTATIONS,
    CELL_LINKS,
    DATASOURCE,
    OTHER_DASHBOARDS,
    RUNBOOK_VARIABLE,
)

Json = dict[str, Any]
Colours = Mapping[float, str]

GRID_WIDTH = 24
UNKNOWN_COLOUR = "purple"
GREEN_THEN_ORANGE: Colours = {0: "green", 1: "orange"}
GREEN_THEN_RED: Colours = {0: "green", 1: "red"}
NEUTRAL: Colours = {0: "blue"}

HEADINGS = {
    "problem": "Problem",
    "runbook": "Runbook",
    "action": "Action",
    "reason": "Reason",
    "source": "Source",
    "k8s_node": "Node",
    "pve_cluster": "Region",
    "vmid": "VM",
    "vm_name": "VM name",
    "pve_node": "Host",
    "slot": "Slot",
    "volume": "Volume",
    "claim_namespace": "Namespace",
    "claim": "Claim",
    "pv": "PV",
}


def stat(
    title: str,
    description: str,
    query: str,
    colours: Colours,
    *,
    unit: str = "none",
    words: Mapping[int, str] | None = None,
) -> Json:
    """One figure. The query is instant, so an old value never stands in for a missing one."""
    unknown = {"match": "null+nan", "result": {"text": "Unknown", "color": UNKNOWN_COLOUR}}
    mappings: list[Json] = [{"type": "special", "options": unknown}]
    if words:
        options = {str(value): {"text": text} for value, text in words.items()}
        mappings.append({"type": "value", "options": options})
    defaults = {"unit": unit, "noValue": "Unknown", "mappings": mappings, **_coloured(colours)}
    return _panel("stat", title, description, defaults) | {
        "targets": _targets([{"expr": query, "instant": True}]),
        "options": {
            "colorMode": "background",
            "graphMode": "none",
            "textMode": "value",
            "reduceOptions": {"calcs": ["last"], "fields": "", "values": False},
        },
    }


def graph(
    title: str,
    description: str,
    lines: Mapping[str, str],
    *,
    unit: str = "none",
    dashed: str | None = None,
) -> Json:
    """`lines` maps a legend to its query. Legends that match `dashed` are drawn dashed."""
    defaults = {
        "unit": unit,
        "min": 0,
        "color": {"mode": "palette-classic"},
        # A gap is a time when nothing was known. Joining across it would invent data.
        "custom": {"spanNulls": False, "lineInterpolation": "stepAfter", "showPoints": "never"},
    }
    dashes = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}
    overrides = [_override("byRegexp", f"/{dashed}/", dashes)] if dashed else []
    queries = [
        {"expr": query, "legendFormat": legend, "range": True} for legend, query in lines.items()
    ]
    return _panel("timeseries", title, description, defaults, overrides) | {
        "targets": _targets(queries),
        "options": {
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
    }


def listing(title: str, description: str, query: str) -> Json:
    """A row of labels for each series, without its value."""
    defaults = {"unit": "none", "noValue": "Nothing reported", "custom": {"filterable": True}}
    # An empty cell would otherwise repeat the words meant for an empty table.
    blank_cells = _override("byType", "string", {"noValue": "-"})
    return _panel("table", title, description, defaults, [blank_cells, *_links()]) | {
        "targets": _targets([_table_query(query)]),
        "transformations": [_organize(hide=["Time", "Value"], rename=HEADINGS)],
        "options": {"showHeader": True, "cellHeight": "sm"},
    }


def table(
    title: str, description: str, columns: Mapping[str, str], overrides: Sequence[Json]
) -> Json:
    """Two or more queries side by side, each under its heading, sorted by the first."""
    targets = _targets([_table_query(query) for query in columns.values()])
    values = {f"Value #{t['refId']}": name for t, name in zip(targets, columns, strict=True)}
    defaults = {"unit": "none", "noValue": "-"}
    return _panel("table", title, description, defaults, [*overrides, *_links()]) | {
        "targets": targets,
        "transformations": [
            {"id": "merge", "options": {}},
            _organize(hide=["Time"], rename=HEADINGS | values),
        ],
        "options": {
            "showHeader": True,
            "cellHeight": "sm",
            "sortBy": [{"displayName": next(iter(columns)), "desc": True}],
        },
    }


def bar_column(heading: str, full: int, colours: Colours) -> Json:
    bar = {"custom.cellOptions": {"type": "gauge", "mode": "basic"}, "min": 0, "max": full}
    return _override("byName", heading, bar | _coloured(colours))


def coloured_column(heading: str, colours: Colours) -> Json:
    text = {"custom.cellOptions": {"type": "color-text"}}
    return _override("byName", heading, text | _coloured(colours))


def label_variable(name: str, label: str, selector: str, *, several: bool = True) -> Json:
    variable = {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": DATASOURCE,
        "query": f"label_values({selector}, {label})",
        "refresh": 2,
        "sort": 1,
        "multi": several,
        "includeAll": several,
    }
    if several:
        variable |= {"allValue": ".+", "current": {"text": "All", "value": "$__all"}}
    return variable


def band(height: int, *panels: tuple[int, Json]) -> list[Json]:
    """Panels side by side, each given with its width."""
    placed, x = [], 0
    for width, panel in panels:
        placed.append(panel | {"gridPos": {"x": x, "w": width, "h": height}})
        x += width
    return placed


def heading(title: str) -> list[Json]:
    return band(1, (GRID_WIDTH, {"type": "row", "title": title, "collapsed": False, "panels": []}))


def dashboard(
    name: str, description: str, bands: Sequence[list[Json]], *own_variables: Json
) -> Json:
    variables = [
        {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
        label_variable("job", "job", "csi_ghost_build_info"),
        label_variable("instance", "instance", 'csi_ghost_build_info{job=~"$job"}'),
        *own_variables,
        RUNBOOK_VARIABLE,
    ]
    return {
        "uid": f"csi-ghost-{name.lower()}",
        "title": f"csi-ghost / {name}",
        "description": description,
        "tags": ["csi-ghost"],
        "editable": False,
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": variables},
        "annotations": {"list": ANNOTATIONS},
        "links": [OTHER_DASHBOARDS],
        "panels": _stacked(bands),
    }


def _stacked(bands: Sequence[list[Json]]) -> list[Json]:
    panels: list[Json] = []
    y = 0
    for row in bands:
        for panel in row:
            panels.append(panel | {"id": len(panels) + 1, "gridPos": panel["gridPos"] | {"y": y}})
        y += row[0]["gridPos"]["h"]
    return panels


def _panel(
    kind: str, title: str, description: str, defaults: Json, overrides: Sequence[Json] = ()
) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATASOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": list(overrides)},
    }


def _targets(queries: Sequence[Json]) -> list[Json]:
    return [
        {"refId": chr(ord("A") + index), "datasource": DATASOURCE, **query}
        for index, query in enumerate(queries)
    ]


def _table_query(query: str) -> Json:
    return {"expr": query, "instant": True, "format": "table"}


def _coloured(colours: Colours) -> Json:
    """Grafana paints "no data" in the base step's colour, which is green unless it is set."""
    steps: list[Json] = [{"value": None, "color": UNKNOWN_COLOUR}]
    steps += [{"value": value, "color": colour} for value, colour in colours.items()]
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}


def _override(matcher: str, argument: str, properties: Json) -> Json:
    return {
        "matcher": {"id": matcher, "options": argument},
        "properties": [{"id": name, "value": value} for name, value in properties.items()],
    }


def _links() -> list[Json]:
    return [_override("byName", column, {"links": [link]}) for column, link in CELL_LINKS.items()]


def _organize(hide: Sequence[str], rename: Mapping[str, str]) -> Json:
    options = {
        "excludeByName": dict.fromkeys(hide, True),
        "indexByName": {name: index for index, name in enumerate(rename)},
        "renameByName": dict(rename),
    }
    return {"id": "organize", "options": options}
