"""Every action. A new one is a module, a line here, and a name in the settings."""

from collections.abc import Collection

from remediator._acting import detach, limit, quarantine, reattach
from remediator._action import Action

ACTIONS: tuple[Action, ...] = (detach.ACTION, reattach.ACTION, quarantine.ACTION, limit.ACTION)


def alerts_of(listed: Collection[str]) -> frozenset[str]:
    return frozenset().union(*(action.alerts for action in ACTIONS if action.name in listed))
