"""The status page: rendered here, with no scripts and no outside assets."""

import jinja2

from csi_ghost import __version__
from csi_ghost.durations import format_duration
from csi_ghost.findings import ADVICE, STORM_WARNING
from csi_ghost.report import Report
from csi_ghost.slotmap import Use, slot_maps
from csi_ghost.text import counted, printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("exporter"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(str(value)),
)


def render_page(report: Report, age: float | None) -> str:
    troubled = {finding.vm for finding in report.findings}
    maps = sorted(slot_maps(report), key=lambda slot_map: slot_map.vm.vm.id not in troubled)
    return _TEMPLATES.get_template("status.html").render(
        report=report,
        unread=report.unread,
        maps=maps,
        age=None if age is None else format_duration(age),
        advice=ADVICE,
        storm_warning=STORM_WARNING,
        uses=list(Use),
        counted=counted,
        version=__version__,
    )
