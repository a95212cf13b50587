"""Figures beside their targets, as a Markdown table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    measure: str
    figure: str
    target: str
    is_met: bool

    @property
    def result(self) -> str:
        return self.target and ("met" if self.is_met else "MISSED")


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [head, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    print()
    for row in table:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def print_verdicts(verdicts: Iterable[Verdict]) -> None:
    rows = [(v.measure, v.figure, v.target, v.result) for v in verdicts]
    print_table(("Measure", "Figure", "Target", "Result"), rows)
