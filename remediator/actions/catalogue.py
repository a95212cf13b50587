"""Every action. A new one is a module, a line here, and a row of `permissions.ACTIONS`."""

from collections.abc import Collection

from remediator.action import Action
from remediator.actions import detach, limit, quarantine, reattach

ACTIONS: tuple[Action, ...] = (detach.ACTION, reattach.ACTION, quarantine.ACTION, limit.ACTION)


def alerts_of(listed: Collection[str]) -> frozenset[str]:
    return frozenset().union(*(action.alerts for action in ACTIONS if action.name in listed))
