"""A released name. The code of a detach is in `_acting.detach`."""

from collections.abc import Callable

from csi_ghost._records.ledger import Attempt
from csi_ghost.clock import Clock
from csi_ghost.errors import ApiError, Unknown
from csi_ghost.observer import Observer
from remediator._acting.detach import GUARDS, detach
from remediator._acting.fences import Fences
from remediator._acting.turn import StandDownError, Tools, Turn
from remediator._deciding.case import Case, Hold, Reason
from remediator._remembering.lease import Lease
from remediator._remembering.store import LedgerStore
from remediator.announcer import Announcer


class Detacher:
    def __init__(
        self,
        observer: Observer,
        store: LedgerStore,
        lease: Lease,
        fences: Fences,
        announcer: Announcer,
        clock: Clock,
    ) -> None:
        self._tools = Tools(observer, store, lease, fences, announcer, clock)

    def detach(
        self, case: Case, look_again: Callable[[], Case | Unknown | None]
    ) -> Attempt | Hold | None:
        """The caller holds the Lease, and `case` has passed every guard."""
        try:
            return detach(Turn(self._tools, GUARDS, look_again), case)
        except StandDownError as stop:
            return stop.hold
        except ApiError as error:
            return Hold(Reason.UNKNOWN, str(error))
