"""Code that a test runs around requests, and the faults built from it.

Hooks run on the connection's thread with no lock held, so one may change the world or call the
simulator itself. Those calls meet the hooks too: `once=True` keeps a hook from recursing.
"""

import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self, TypedDict, Unpack

from simulator.messages import DROPPED, Reply, Request


class Match(TypedDict, total=False):
    """Which requests a hook applies to. By default, all of them until it is cleared."""

    method: str
    path: str  # a regular expression, searched for in the path
    once: bool


class Hook:
    """A registered hook. `clear()` it, or use it as a context manager."""

    def __init__(self, action: Callable[..., object], match: Match, *, after: bool) -> None:
        self.action = action
        self.after = after
        self.hits = 0
        self.reached = threading.Event()
        self.cleared = threading.Event()
        self._match = match
        self._path = re.compile(match.get("path", ""))
        self._mutex = threading.Lock()

    def clear(self) -> None:
        """Stop applying, and release the requests that this hook has left hanging."""
        self.cleared.set()

    def claim(self, request: Request) -> bool:
        if self._match.get("method", request.method) != request.method:
            return False
        if not self._path.search(request.path):
            return False
        with self._mutex:
            if self.cleared.is_set() or (self.hits and self._match.get("once")):
                return False
            self.hits += 1
        self.reached.set()
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()


class Hooks:
    """The hooks of one endpoint, or of the whole simulator."""

    def __init__(self) -> None:
        self._hooks: list[Hook] = []
        self._hooks_mutex = threading.Lock()

    def before(self, action: Callable[[Request], object], **match: Unpack[Match]) -> Hook:
        """Run before the request takes effect. A Reply returned is sent in place of handling it."""
        return self._add(Hook(action, match, after=False))

    def after(self, action: Callable[[Request, Reply], object], **match: Unpack[Match]) -> Hook:
        """Run after the effect, before the client hears of it. A Reply returned replaces it."""
        return self._add(Hook(action, match, after=True))

    def answer(self, reply: Reply, *, after: bool = False, **match: Unpack[Match]) -> Hook:
        """Send this reply. With `after`, the request takes effect all the same."""
        return self._add(Hook(lambda *_: reply, match, after=after))

    def fail(
        self, status: int, reason: str = "", *, after: bool = False, **match: Unpack[Match]
    ) -> Hook:
        return self.answer(Reply(status, reason=reason), after=after, **match)

    def not_json(self, *, after: bool = False, **match: Unpack[Match]) -> Hook:
        page = Reply(body=b"<html><body>Please sign in</body></html>", content_type="text/html")
        return self.answer(page, after=after, **match)

    def no_data(self, *, after: bool = False, **match: Unpack[Match]) -> Hook:
        return self.answer(Reply(body=b"{}"), after=after, **match)

    def truncate(self, **match: Unpack[Match]) -> Hook:
        return self.after(lambda _, reply: replace(reply, delivery="truncated"), **match)

    def drop(self, *, after: bool = False, **match: Unpack[Match]) -> Hook:
        return self.answer(DROPPED, after=after, **match)

    def hang(self, *, after: bool = False, **match: Unpack[Match]) -> Hook:
        """Stay silent until cleared, then carry on. A request whose client left is dropped."""

        def wait(request: Request, *_: Reply) -> Reply | None:
            while not hook.cleared.wait(0.02):
                if request.abandoned():
                    return DROPPED
            return None

        hook = Hook(wait, match, after=after)
        return self._add(hook)

    def clear_hooks(self) -> None:
        with self._hooks_mutex:
            for hook in self._hooks:
                hook.clear()
            self._hooks = []

    def due(self, request: Request, *, after: bool) -> Iterator[Hook]:
        return (hook for hook in self._hooks if hook.after == after and hook.claim(request))

    def _add(self, hook: Hook) -> Hook:
        with self._hooks_mutex:
            # A new list, as other threads may be walking the old one.
            self._hooks = [*(old for old in self._hooks if not old.cleared.is_set()), hook]
        return hook
