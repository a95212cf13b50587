"""The import contracts fail on the imports that they are there to stop."""

import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

from tests.released import ROOT

PACKAGES = ("csi_ghost", "exporter", "remediator", "simulator", "ghostctl")
# The importer, what it is made to import, and the writer that it thereby reaches.
LEAKS = [
    ("exporter.metrics", "csi_ghost.proxmox.writer", "csi_ghost.proxmox.writer"),
    ("ghostctl.scan", "remediator.observer", "csi_ghost.kube.writer"),
    ("ghostctl.views", "ghostctl.pauses", "csi_ghost.kube.writer"),
]


def test_a_reader_that_imports_a_writer_breaks_a_contract_even_by_way_of_another_module(tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=lambda *_: ["__pycache__"])
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for importer, imported, _ in LEAKS:
        with (tmp_path / f"{importer.replace('.', '/')}.py").open("a") as source:
            source.write(f"import {imported}\n")

    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 1
    for importer, imported, writer in LEAKS:
        assert f"{importer} -> {imported}" in result.stdout
        assert f"is not allowed to import {writer}" in result.stdout


def test_the_product_has_no_import_circle():
    graph = grimp.build_graph(*(name for name in PACKAGES if name != "simulator"), cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100
