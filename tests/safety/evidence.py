"""What the state machine notes of our writes, and the windows that it allows them."""

from dataclasses import dataclass, field
from enum import StrEnum


class Window(StrEnum):
    """What stays open with the steps that we take and the rights given. See docs/safety.md."""

    NO_ANSWER = "a pod took a slot that our failed unplug hid, after an unanswered PUT or a crash"
    BEFORE_THE_REVERT = "a pod took a slot that our failed unplug hid, before the revert got there"
    NOT_TO_BE_PUT_BACK = "a pod took a slot that our failed unplug had to leave hidden"
    SHARED_CONTROLLER = "a pod took a slot of a shared controller that our unplug left ejecting"
    FORGOTTEN = "a mounted, idle disk that nothing in Kubernetes names, with no agent to ask"
    RESTORED_UNDER_A_WRITE = "etcd was restored between our last read and our write's effect"
    RESTORED_UNSEEN = "etcd was restored, unseen by the process or to a time before the ledger"
    POD_STARTED = "a pod started between our last read of it and the patch of its attachment"
    EJECT_UNSEEN = "a disk was reattached to a slot with an eject outstanding, with no monitor"
    DIGEST_RECURS = "a missing disk was attached anew, same digest, before our delete landed"
    STOPPED_UNDER_A_PLACEHOLDER = "a VM stopped between our last read and the revert of `boot`"
    TAKEN_UNDER_A_WRITE = "a volume was taken or deleted between our last read and our write"
    HOLDER_UNLISTED = "a disk was attached or put back while a VM that the token cannot list had it"
    PUT_BACK_THEN_TAKEN = "we put back an entry, and later its volume was deleted or used elsewhere"
    LATE_PLUG_UNSEEN = "a slot had another volume open than its entry, and we had no monitor"
    EJECT_ANSWERED_UNSEEN = "the check refused a slot whose eject had ended, or never begun, unseen"
    CHANGED_AFTER_THE_CHECK = "a disk left its slot between the check and the mount"


class ViolationError(AssertionError):
    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@dataclass(eq=False)
class Process:
    """What one process can know."""

    replica: object  # None for `ghostctl`
    ledger: object = None  # as it last saw it
    restores_seen: int = 0  # at its last consistent list of attachments
    running: set = field(default_factory=set)  # at its last consistent list of pods
    plugged: set = field(default_factory=set)  # slots, at its last status of each VM
    attempts_seen: set = field(default_factory=set)
    dangers_seen: dict = field(default_factory=dict)  # at its last list of the VMs
    in_storm_until: float = 0
    is_a_person: bool = False  # who types what this process printed


@dataclass(eq=False)
class Change:
    """A write to a VM, a real attachment or a CSINode."""

    step: str
    by: Process
    node: object
    slot: str
    time: float
    restores_seen: int
    volume: object = None
    plugged: frozenset = frozenset()
    dangers_seen: dict = field(default_factory=dict)
    action: str = ""  # if it counts against that action's cap
    is_answered: bool = False
    is_open: bool = True  # its pass has not ended
    is_disturbed: bool = False  # something struck between it and the end of its pass
    is_under_a_restore: bool = False  # it took effect on a cluster that it had not read
    is_erased: bool = False  # from the ledger, by an etcd restore


@dataclass(eq=False)
class Hiding:
    """A pending delete of ours, which the driver takes for a free slot."""

    change: Change
    volid: str
    since: float
    was_let_go: bool  # hidden or covered before our write
    is_hidden: bool = True
    was_ended_by_us: bool = False
    must_stay: bool = False  # a plain entry would spoil the next start
