import re

import pytest

from alerts.generate import PROMETHEUS_RULE, prometheus_rule
from csi_ghost.findings import Kind
from tests.monitoring.shipped import ALERTS, ROOT, RULE_TESTS, RULES, load

RUNBOOKS = (ROOT / "docs" / "runbooks.md").read_text()
SECTIONS = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", RUNBOOKS, re.MULTILINE | re.DOTALL))
TIMELINES = [test.get("alert_rule_test", []) for path in RULE_TESTS for test in load(path)["tests"]]


def story(timeline, name):
    """What a promtool test expects of one alert, in the order of time."""
    checks = [check for check in timeline if check["alertname"] == name]
    checks.sort(key=lambda check: int(check["eval_time"].removesuffix("m")))
    return ["firing" if check["exp_alerts"] else "silent" for check in checks]


def test_the_prometheus_rule_is_current():
    assert PROMETHEUS_RULE.read_text() == prometheus_rule(), "run `make generate`"


def test_the_prometheus_rule_holds_exactly_the_plain_rules():
    assert load(PROMETHEUS_RULE)["spec"] == RULES


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_a_severity_its_namespace_and_its_words(name):
    labels, annotations = ALERTS[name]["labels"], ALERTS[name]["annotations"]
    assert labels["severity"] in {"critical", "warning", "info"}
    assert labels["namespace"] == "csi-ghost"
    assert annotations["summary"]
    assert annotations["description"]
    assert annotations["runbook"] == f"docs/runbooks.md#{name.lower()}"


@pytest.mark.parametrize("name", ALERTS)
def test_promtool_walks_an_alert_from_silent_to_firing_to_resolved(name):
    assert ["silent", "firing", "silent"] in [story(timeline, name) for timeline in TIMELINES]


@pytest.mark.parametrize("name", ALERTS)
def test_a_runbook_says_what_an_alert_means_how_to_check_and_how_to_fix(name):
    assert re.findall(r"^\*\*(\w+)\.\*\* \S", SECTIONS[name], re.MULTILINE) == [
        "Meaning",
        "Check",
        "Fix",
    ]


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind is not Kind.GHOST])
def test_a_kind_of_finding_has_an_alert_of_its_name(kind):
    name = "CsiGhost" + kind.title().replace("_", "")
    assert f'csi_ghost_finding{{kind="{kind}"}}' in ALERTS[name]["expr"]


def test_no_runbook_outlives_its_alert():
    assert SECTIONS.keys() == ALERTS.keys()


def test_links_between_runbooks_lead_to_a_heading():
    headings = re.findall(r"^#+ (.+)", RUNBOOKS, re.MULTILINE)
    anchors = {heading.lower().replace(" ", "-") for heading in headings}
    assert set(re.findall(r"\]\(#([^)]+)\)", RUNBOOKS)) <= anchors


def test_no_runbook_command_can_destroy_a_volume():
    commands = re.findall(r"(?:qm|pvesm|pvesh) [^`\n]+", RUNBOOKS)
    assert commands
    assert not [line for line in commands if re.search("force|unused|destroy|free", line)]


def test_the_monitoring_page_lists_every_alert_with_its_severity_and_wait():
    page = (ROOT / "docs" / "monitoring.md").read_text()
    rows = re.findall(r"^\| \[(\w+)\]\((\S+)\) \| (\w+) \| (\w+) \|", page, re.MULTILINE)
    assert rows == [
        (name, f"runbooks.md#{name.lower()}", rule["labels"]["severity"], rule.get("for", "0m"))
        for name, rule in ALERTS.items()
    ]


def test_no_rule_depends_on_a_job_name():
    assert not [name for name, rule in ALERTS.items() if re.search(r"\bjob\b", rule["expr"])]
