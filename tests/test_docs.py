"""The reference pages say what the code does, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
import typer

from csi_ghost.findings import ADVICE, Kind
from csi_ghost.settings import load_settings
from csi_ghost.settings.clusters import CLUSTER_KEYS
from csi_ghost.settings.environment import VARIABLES
from csi_ghost.settings.loading import SECTION_KEYS
from ghostctl.main import app
from remediator.guards import GUARDS, Reason
from tests.lab import Scrape

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def table(page, heading):
    """The rows under a heading, by the name in their first cell."""
    text = (ROOT / "docs" / page).read_text()
    section = re.split(r"\n#+ ", text.partition(f"# {heading}\n")[2])[0]
    rows = re.findall(r"^\| `([^`]+)` \|(.*)\|$", section, re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in rows}


def documented_metrics(heading):
    vm = {"pve_cluster", "vmid", "k8s_node"}
    shorthands = {
        "VM": vm,
        "disk": vm | {"slot", "volume", "pv", "claim_namespace", "claim"},
        "": (),
    }
    return {
        name: {
            label
            for word in cells[0].split(", ")
            for label in shorthands.get(word, [word.strip("`")])
        }
        for name, cells in table("metrics.md", heading).items()
    }


def exported_metrics(scrape):
    return {s.name: set(s.labels) for s in scrape.samples if not s.name.startswith("process_")}


def test_the_metrics_page_lists_every_series_with_its_labels(lab):
    lab.load("everything")
    exporter, replica = lab.exporter(), lab.remediator()
    exporter.refresher.refresh()
    replica.look()
    assert documented_metrics("Exporter") == exported_metrics(Scrape(exporter.metrics()))
    assert documented_metrics("Remediator") == exported_metrics(replica.scrape())


def test_every_kind_has_its_row_and_its_advice():
    assert list(table("findings.md", "Findings")) == list(ADVICE) == list(Kind)


def test_the_guards_are_documented_in_the_order_in_which_they_run():
    in_order = ["unknown", *(guard.__name__ for guard in GUARDS)]
    assert list(table("safety.md", "Guards")) == in_order == list(Reason)


def test_every_setting_is_documented_with_its_variable():
    sections = {"clusters": CLUSTER_KEYS, **SECTION_KEYS}
    expected = {
        f"{section}.{key}".replace("clusters.", "clusters[]."): VARIABLES.get(section, {}).get(
            key, ""
        )
        for section, keys in sections.items()
        for key in keys
    }
    assert {key: row[1].strip("`") for key, row in table("settings.md", "Keys").items()} == expected


def test_the_documented_defaults_are_the_defaults(tmp_path):
    cluster = "clusters: [{region: r, url: pve, username: u, password: p%s}]\n"
    (tmp_path / "bare.yaml").write_text(cluster % "")
    for key, row in table("settings.md", "Keys").items():
        if default := re.fullmatch(r"`([^`]+)`", row[0]):
            section, name = key.split(".")
            setting = f"{name}: {default[1]}"
            in_cluster = section == "clusters[]"
            text = (
                cluster % f", {setting}"
                if in_cluster
                else f"{cluster % ''}{section}: {{{setting}}}"
            )
            (tmp_path / "spelt.yaml").write_text(text)
            bare, spelt = (load_settings([tmp_path / f"{n}.yaml"], {}) for n in ("bare", "spelt"))
            assert spelt == bare, key


def test_every_command_is_documented_with_its_flags():
    rows = table("commands.md", "ghostctl")
    commands = typer.main.get_command(app).commands
    assert rows.keys() == commands.keys()
    for name, command in commands.items():
        for flag in command.params:
            assert flag.name in ("files", "namespace") or any(o in rows[name][1] for o in flag.opts)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
