"""The conventions of Grafana's dashboard-linter, and our own about unknown and cluster text."""

import json
import re
from collections import Counter

import pytest

from tests.monitoring.shipped import DASHBOARDS, PANELS, QUERIES, ROOT, STATS, load

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}


def variables(name):
    return {variable["name"]: variable for variable in DASHBOARDS[name]["templating"]["list"]}


def test_released_links_to_a_dashboard_still_open_it():
    assert DASHBOARDS["occupancy"]["uid"] == "csi-ghost-occupancy"
    assert DASHBOARDS["remediation"]["uid"] == "csi-ghost-remediation"
    assert variables("occupancy")["node"]["multi"] is True


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_is_read_only_and_has_one_datasource_variable(name):
    assert DASHBOARDS[name]["editable"] is False
    sources = [one for one in variables(name).values() if one["type"] == "datasource"]
    assert [(one["name"], one["query"]) for one in sources] == [("datasource", "prometheus")]


@pytest.mark.parametrize("name", DASHBOARDS)
@pytest.mark.parametrize("label", ["job", "instance"])
def test_job_and_instance_are_multi_select(name, label):
    expected = {"multi": True, "includeAll": True, "allValue": ".+", "datasource": DATASOURCE}
    assert expected.items() <= variables(name)[label].items()


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_defines_every_variable_that_it_uses(name):
    """File provisioning resolves no import-time variable such as ${DS_PROMETHEUS}."""
    used = set(re.findall(r"\$\{?([A-Za-z]\w*)", json.dumps(DASHBOARDS[name])))
    assert used == variables(name).keys()


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_fill_the_grid_without_overlapping(name):
    boxes = [panel["gridPos"] for panel in DASHBOARDS[name]["panels"]]
    cells = Counter(
        (box["x"] + x, box["y"] + y)
        for box in boxes
        for x in range(box["w"])
        for y in range(box["h"])
    )
    height = max(box["y"] + box["h"] for box in boxes)
    assert cells == {(x, y): 1 for x in range(24) for y in range(height)}


@pytest.mark.parametrize("name", DASHBOARDS)
def test_the_first_row_says_whether_anything_is_wrong_and_where(name):
    first = [panel for panel in DASHBOARDS[name]["panels"] if panel["gridPos"]["y"] == 1]
    assert [panel["type"] for panel in first] == ["stat"] * 4 + ["table"]
    assert first[-1]["title"] == "Where"


@pytest.mark.parametrize("title", PANELS)
def test_a_panel_has_a_title_a_description_a_unit_and_the_datasource(title):
    panel = PANELS[title]
    assert panel["title"]
    assert panel["description"]
    assert panel["fieldConfig"]["defaults"]["unit"]
    assert all(part["datasource"] == DATASOURCE for part in [panel, *panel["targets"]])


@pytest.mark.parametrize("title", QUERIES)
def test_every_scraped_metric_in_a_query_follows_job_and_instance(title):
    selectors = re.findall(r"\b(?:csi_ghost|process)_\w+(\{[^}]*\})?", QUERIES[title]["expr"])
    assert selectors
    assert all('job=~"$job", instance=~"$instance"' in selector for selector in selectors)


def test_graphs_take_rates_over_grafanas_rate_interval():
    graphs = " ".join(target["expr"] for target in QUERIES.values() if target.get("range"))
    assert set(re.findall(r"(?:rate|increase)\([^[]+\[([^]]+)\]", graphs)) == {"$__rate_interval"}


@pytest.mark.parametrize("title", STATS)
def test_a_figure_with_no_data_says_unknown_and_is_not_green(title):
    defaults = PANELS[title]["fieldConfig"]["defaults"]
    assert defaults["noValue"] == "Unknown"
    assert defaults["thresholds"]["steps"][0] == {"value": None, "color": "purple"}
    assert all(target["instant"] for target in PANELS[title]["targets"])


@pytest.mark.parametrize("title", PANELS)
def test_cluster_text_reaches_nothing_that_renders_markup(title):
    panel = PANELS[title]
    assert panel["type"] in {"stat", "table", "timeseries"}
    assert "$" not in panel["title"] + panel["description"]
    assert not re.search(r'"(markdown|html|image)"', json.dumps(panel))


def cell_links(title):
    return {
        override["matcher"]["options"]: link["url"]
        for override in PANELS[title]["fieldConfig"]["overrides"]
        for setting in override["properties"]
        if setting["id"] == "links"
        for link in setting["value"]
    }


@pytest.mark.parametrize("title", [title for title in PANELS if PANELS[title]["type"] == "table"])
def test_a_table_leads_to_the_node_and_the_runbook_with_cluster_text_encoded(title):
    links, cell = cell_links(title), "${__value.raw:percentencode}"
    assert links["Node"].startswith(f"/d/{DASHBOARDS['node']['uid']}?var-node={cell}&")
    assert links["Runbook"] == f"${{runbook_url:raw}}#{cell}"
    assert set(re.findall(r"\$\{__(?:value|data|field|series)[^}]*\}", str(links))) == {cell}
    headings = PANELS[title]["transformations"][-1]["options"]["renameByName"]
    assert (headings["k8s_node"], headings["runbook"]) == ("Node", "Runbook")


@pytest.mark.parametrize("name", DASHBOARDS)
def test_actions_are_annotations_that_show_no_cluster_text(name):
    annotations = DASHBOARDS[name]["annotations"]["list"]
    assert annotations
    for annotation in annotations:
        assert annotation["expr"].startswith("sum by (action, outcome) (increase(csi_ghost_actions")


def test_provisioning_names_the_prometheus_and_the_folder_of_the_compose_stack():
    folder = ROOT / "grafana" / "provisioning"
    [source] = load(folder / "datasources" / "csi-ghost.yml")["datasources"]
    [provider] = load(folder / "dashboards" / "csi-ghost.yml")["providers"]
    assert (source["type"], source["url"]) == ("prometheus", "http://prometheus:9090")
    assert provider["options"]["path"] == "/var/lib/grafana/dashboards"
