"""The ghostctl lines of the runbooks and of the alerts run as printed, against the simulator."""

import re
import shlex

import pytest

from tests.monitoring.shipped import ALERTS, RUNBOOKS

PRINTED = {
    *(" ".join(line.split()) for line in re.findall(r"`(ghostctl [^`]+)`", RUNBOOKS)),
    *re.findall(r"^ghostctl [^`\n]+", RUNBOOKS, re.MULTILINE),
    *(rule["annotations"]["command"] for rule in ALERTS.values()),
}
# A word in capitals or a template stands for a name that the reader fills in.
LINES = sorted(line for line in PRINTED if not re.search(r"[A-Z]{2}|\{\{", line))


@pytest.mark.parametrize("line", LINES)
def test_a_printed_line_runs(lab, command, line):
    world = lab.load("healthy")
    world.attach("worker-1", world.create_volume(zone="pve1", namespace="shop", claim="db"))
    lab.grant()
    lab.remediator().look()
    result = command(*shlex.split(line, comments=True)[1:])
    # The scenario's volumes are local to their hosts, so a drain's answer is no.
    assert result.status == (1 if "can-drain" in line else 0), result.out + result.err
