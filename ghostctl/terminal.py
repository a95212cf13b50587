"""Writes to the terminal. Whatever passes through here is text, never markup or an escape code."""

import json
import os
import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from csi_ghost.text import printable

_WIDEST = 110


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The reader has left, as `head` does. The command goes on to its true exit status."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self.console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Never wrapped, so that it can be copied. A part is a text, or a text and its style."""
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        text = Text.assemble(*((printable(words), style) for words, style in styled))
        self.console.print(text, soft_wrap=True)

    def paragraph(self, text: str, indent: int = 0, style: str = "", label: str = "") -> None:
        """Wrapped between words only. `label` hangs left."""
        width = max(min(self.console.width, _WIDEST) - indent, 20)
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(wrapper.wrap(printable(text))):
            margin = ("" if number else label).ljust(indent)
            self.line((margin, style), (line, "" if label else style))

    def json(self, document: object) -> None:
        self.console.out(json.dumps(document, indent=2))

    def heading(self, title: str, style: str = "bold") -> None:
        self.line()
        self.line((title, style))

    def unread(self, causes: Iterable[str]) -> None:
        self.heading("Could not be read, so there may be more than is shown", "bold yellow")
        for cause in causes:
            self.paragraph(cause, 4, label="  -")


def warn(text: str) -> None:
    Terminal(stderr=True).paragraph(text, 9, "yellow", label="warning:")
