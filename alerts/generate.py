"""Wraps the plain rule file in a PrometheusRule: `python -m alerts.generate`."""

from pathlib import Path
from textwrap import indent

RULES = Path(__file__).with_name("csi-ghost.rules.yml")
PROMETHEUS_RULE = RULES.with_name("prometheusrule.yml")

HEADER = """\
# Generated from csi-ghost.rules.yml by `make generate`. Edit that file, not this one.
# Add the label that your Prometheus selects rules by, usually `release: <the stack's name>`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: csi-ghost
  namespace: csi-ghost
spec:
"""


def prometheus_rule() -> str:
    """Indents the text rather than dumping parsed YAML, so that the comments survive."""
    rules = RULES.read_text()
    return HEADER + indent(rules[rules.index("\ngroups:\n") + 1 :], "  ")


if __name__ == "__main__":
    PROMETHEUS_RULE.write_text(prometheus_rule())
