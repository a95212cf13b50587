"""The status page of a real exporter, as headless Chromium sees it."""

import os
from html.parser import HTMLParser

from simulator import Simulator, scenario
from tests.e2e.stack.process import run
from tests.e2e.stack.services import Exporter

NAME = '<img src=x onerror="document.title=1"></h3><script>document.write(6*7)</script>'


class Dom(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def browse(url, profile):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={profile}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    return Dom(run(["chromium", *flags, "--dump-dom", url]).stdout)


def test_the_page_shows_map_and_findings_and_markup_in_a_vm_s_name_stays_text(tmp_path):
    world = scenario("everything")
    world.vm(201).config["name"] = NAME
    with Simulator(world) as sim, Exporter(tmp_path, [sim.write_config(tmp_path)]) as exporter:
        exporter.wait_until(exporter.ghosts, "the exporter shows ghosts")
        dom = browse(exporter.url, tmp_path / "profile")

    text = " ".join(dom.texts)
    assert NAME in text
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in dom.tags}
    titles = [attributes["title"] for _, attributes in dom.tags if "title" in attributes]
    assert len(titles) == 5 * 31
    assert sum(": ghost " in title for title in titles) == len(world.ghosts)
    # Without any colour: the legend's G, and one for each ghost.
    assert dom.texts.count("G") == 1 + len(world.ghosts)
    for words in ("Incomplete", "Unknown:", "slot_conflict", " ago."):
        assert words in text
