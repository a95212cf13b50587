"""The state machine's sequences. Each is plain data, drawn from its number alone."""

import random
from typing import NamedTuple

from tests.lab import ACTIONS, HOUR, MINUTE, RIGHTS

NODES = ("worker-1", "worker-2")
DISKS = 3

GHOSTS = ("plain", "hidden", "pending-add", "orphan")
FAILED_UNPLUGS = ("holds", "poisoned", "eject")
STRANDED = ("absent", "pending", "not-in-qemu", "leak")
# Every point at which an unplug can stop.
STALLS = (
    "timeout",
    "timeout-during",
    "timeout-after",
    "timeout-node",
    "timeout-controller",
    "busy",
)
# The volume of a hidden ghost, or of a pod that waits, is no longer this VM's alone.
ASTRAY = ("hidden, live elsewhere", "hidden orphan", "absent, ghost elsewhere", "absent, taken")
STARTS = (
    *GHOSTS,
    *FAILED_UNPLUGS,
    *STRANDED,
    *ASTRAY,
    *["plain", "bare leak"] * 2,
    "plugged late",
    "live",
    "writing",
)

_NODE = (NODES[0], *NODES)
_DISK = range(DISKS)
_EITHER = (True, False)
_WHEN = ("before", "after")

_KEYS = ("scsi1", "scsi1", "virtio1", "sata1", "ide0")

# A method of `Events`, and the choices for each of its arguments.
RACES = (
    ("pods_return_for_all_ghosts",),
    ("ghosts_are_replaced_by_live_disks",),
    ("new_pod", _NODE),
    ("waiting_pods_restart",),
    ("missing_disks_arrive",),
)
_STALL = (("unplugs", _NODE, STALLS),)
PUT_FAULTS = (
    *_STALL * 5,
    ("next_put_is_late", _NODE, ("begun",)),
    ("next_put_is_late", _NODE, ("queued",)),
    ("daemon_stalls", _NODE),
    ("qemu_stalls", _NODE),
    ("vm_power", _NODE, ("off", "cycle")),
)
# What makes a volume dangerous to attach or to put back.
TAKINGS = (
    *[("stranger_takes", _DISK, _KEYS, ("running", "running", "stopped"), _EITHER)] * 3,
    ("stranger_hides", ("unlisted", "host down", "host down", None)),
    ("stranger_power", ("off", "cycle")),
    ("volume_is_deleted", _DISK),
    ("ghosts_pods_start_elsewhere",),
)
CLUSTER_EVENTS = (
    *TAKINGS,
    *RACES,
    *PUT_FAULTS,
    ("new_pod", _NODE),
    ("pod_comes", _NODE, _DISK),
    ("pod_goes", _NODE, _DISK),
    ("newest_disk_is_removed", _NODE),
    ("pods_go_and_leave", (None, "plain", "plain", "hidden")),
    ("disk_appears", _NODE, STARTS),
    ("actors_step", range(1000), range(1, 13)),
    ("actors_settle",),
    ("attachment_is_lost", _NODE, _DISK),
    ("attachment_is_forced_off", _NODE, _DISK),
    ("controller_restarts",),
    ("plugin_registers", _NODE),
    ("node_readiness", _NODE, _EITHER),
    ("vm_migrates", _NODE, ("pve1", "pve2", "pve3")),
    ("vm_lock", _NODE, _EITHER),
    ("vm_power", _NODE, ("cycle",)),
    ("vm_hides", _NODE, ("unlisted", "host down", None)),
    ("proxmox_slows", (0, 2, 6)),
    ("plugs_fail", _NODE),
    ("next_plug_is_late", _NODE),
    ("qemu_resumes", _NODE),
    ("guest_wakes", _NODE),
    ("root_frees_leaks", _NODE),
    ("late_puts_land",),
    ("etcd_is_backed_up",),
    *[("etcd_is_restored", _EITHER)] * 3,
    *[("watches_lag", (True, True, False))] * 3,
    ("watches_expire",),
    *[("clock_jumps", (0, 0, 1), (16 * MINUTE, HOUR, 24 * HOUR, -HOUR))] * 2,
    *[("time_passes", (3, 12, 100, 400, 400, 1000, 1000))] * 4,
)
# What springs a trap that a step of ours may have set.
AFTERMATH = (
    *RACES,
    ("new_pod", _NODE),
    ("guest_wakes", _NODE),
    ("qemu_resumes", _NODE),
    ("root_frees_leaks", _NODE),
    *[("vm_power", _NODE, ("cycle",))] * 2,
)
PROCESS_EVENTS = (("crash",), ("crash",), ("api_error", (429, 500, 503, 596, "html", "drop")))
RIVALRY = (("other_replica_works",),)
INTERRUPTS = (("interrupt", ("SIGINT", "SIGTERM")),)
# A method of `Person`.
COMMANDS = (
    *[("reconcile",)] * 2,
    *[("follow_explain", (*_NODE, None, None))] * 2,
    ("follow_scan", range(6)),
)
UNDO = (("undo",),)
# None of these is an excuse for leaving a write half done.
NO_OBSTACLES = {
    "attachment_is_lost",
    "clock_jumps",
    "controller_restarts",
    "etcd_is_backed_up",
    "guest_wakes",
    "interrupt",
    "next_plug_is_late",
    "node_readiness",
    "other_replica_works",
    "plugin_registers",
    "plugs_fail",
    "pod_comes",
    "pod_goes",
    "proxmox_slows",
    "qemu_resumes",
    "qemu_stalls",
    "root_frees_leaks",
    "unplugs",
    "watches_expire",
    "watches_lag",
}

# Every write that an action makes to a VM, a real attachment or a CSINode, and how many
# sequences lie in wait for it: the rarer the step, the more of them.
STEPS = {
    "detach": 0.4,
    "put back": 0.6,
    "bar mount": 0.3,
    "clear entry": 0.6,
    "ask again": 0.4,
    "set again": 0.5,
    "quarantine by revert": 0.6,
    "placeholder": 0.5,
    "revert boot": 0.5,
    "release": 0.6,
    "keep placeholder": 0.6,
    "lower": 0.3,
    "raise": 0.3,
    "undo": 0.6,
}
READS = ("configmaps", "resources", "pending", "current", "monitor", "volumeattachments", "pods")
# The actions and the optional rights of an install that follows the docs and changes nothing.
DEFAULT_ACTIONS, DOCUMENTED_RIGHTS = ("detach",), ("monitor", "agent", "revert")


class Setup(NamedTuple):
    disks: tuple  # a node and a state for each
    actions: tuple = ACTIONS
    rights: tuple = tuple(RIGHTS)
    wait: int = 0
    cap: int = 3
    limit: int = 24
    may_watch: bool = True
    has_bystanders: bool = True  # healthy disks, without which two ghosts are a storm
    is_crowded: bool = False
    machine: str = "pc-q35-10.0"
    shares_controller: bool = False  # worker-1 has virtio-scsi-pci, and its root on virtio0
    is_local: bool = False  # the storage. All VMs then begin on one host
    has_check: bool = False
    ambushes: tuple = ()  # strikes at the first time that a step is taken, in whichever pass

    @property
    def is_default(self):
        return (
            self.has_check
            and self.actions == DEFAULT_ACTIONS
            and set(self.rights) == set(DOCUMENTED_RIGHTS)
        )


class Strike(NamedTuple):
    """An event before or after the nth call of a kind.

    A kind is one of `STEPS`, any `call`, any `write`, or one of `READS`, which count from
    the first write.
    """

    when: str
    kind: str
    nth: int
    event: tuple


class Work(NamedTuple):
    """A replica makes some passes."""

    replica: int
    passes: int
    strikes: tuple = ()
    is_alerted: bool = True


class Typed(NamedTuple):
    """A person runs `ghostctl`. The strikes fall on the first command that may write."""

    command: tuple
    strikes: tuple = ()


class Sequence(NamedTuple):
    setup: Setup
    steps: tuple  # each a `Work`, a `Typed` or an event


def sequence(number, actions=None):
    dice = random.Random(number)
    setup = _setup(dice)
    setup = setup._replace(actions=actions or setup.actions)
    steps = [_event(dice, e) for e in (_STALL, PUT_FAULTS, CLUSTER_EVENTS) if dice.random() < 0.3]
    if dice.random() < 0.3:
        steps += _handover(dice)
    for _ in range(dice.randint(2, 3)):
        if dice.random() < 0.3:
            steps += _typed(dice, COMMANDS)
        strikes = tuple(_strike(dice) for _ in range(dice.choice((0, 0, 1, 2))))
        passes = dice.randint(1, 3) + bool(setup.wait)
        steps.append(Work(dice.choice((0, 0, 1)), passes, strikes, dice.random() < 0.9))
        if dice.random() < 0.15:
            steps += _typed(dice, UNDO)
        for _ in range(dice.randrange(5)):
            steps.append(_event(dice, dice.choice((CLUSTER_EVENTS, CLUSTER_EVENTS, AFTERMATH))))
    return Sequence(setup, tuple(steps))


def _setup(dice):
    some_rights = tuple(right for right in RIGHTS if dice.random() < 0.5)
    setup = Setup(
        disks=tuple((dice.choice(_NODE), dice.choice(STARTS)) for _ in _DISK),
        actions=ACTIONS if dice.random() < 0.9 else DEFAULT_ACTIONS,
        rights=dice.choice((tuple(RIGHTS), tuple(RIGHTS), some_rights, ("revert",))),
        wait=dice.choice((0, 0, 10)),
        cap=dice.choice((1, 2, 3)),
        limit=dice.choice((24, 24, 29)),
        may_watch=dice.random() < 0.7,
        has_bystanders=dice.random() < 0.9,
        is_crowded=dice.random() < 0.1,
        machine=dice.choice(("pc-q35-10.0", "pc-q35-10.0", "pc-q35-10.0", "pc-q35-9.2")),
        shares_controller=dice.random() < 0.2,
        has_check=dice.random() < 0.5,
        is_local=dice.random() < 0.2,
        ambushes=tuple(_ambush(dice, step) for step, p in STEPS.items() if dice.random() < p),
    )
    if dice.random() < 0.2:
        return setup._replace(actions=DEFAULT_ACTIONS, rights=DOCUMENTED_RIGHTS, has_check=True)
    return setup


def _handover(dice):
    """A pod goes while the VM is in trouble, and the next one comes at once."""
    node = dice.choice(NODES)
    trouble = dice.choice((*_STALL * 3, ("plugs_fail", _NODE), ("next_plug_is_late", _NODE)))
    name, _, *rest = _event(dice, [trouble])
    steps = [("new_pod", node), (name, node, *rest), ("newest_pod_goes", node), ("new_pod", node)]
    recoveries = ("qemu_resumes", node), ("guest_wakes", node), ("waiting_pods_restart",)
    return steps + [event for event in recoveries if dice.random() < 0.5]


def _typed(dice, commands):
    takings = [_event(dice, TAKINGS) for _ in range(dice.choice((0, 0, 0, 1, 2)))]
    most = {"call": 70, "write": 6} if commands is UNDO else {"call": 150, "write": 12}
    kind = dice.choice(("call", "write", "write"))
    interrupt = Strike("after", kind, dice.randint(1, most[kind]), _event(dice, INTERRUPTS))
    strikes = dice.choice(((), (interrupt,), (interrupt,), (interrupt, _strike(dice))))
    return [*takings, Typed(_event(dice, commands), strikes)]


def _ambush(dice, step):
    events = dice.choice((RACES, PUT_FAULTS, PUT_FAULTS, PROCESS_EVENTS, RIVALRY + CLUSTER_EVENTS))
    if step == "undo" and dice.random() < 0.5:
        events = INTERRUPTS
    when = "before" if events is PUT_FAULTS else dice.choice(_WHEN)
    return Strike(when, step, 1, _event(dice, events))


def _strike(dice):
    kind, most, events = dice.choice(
        (
            ("write", 12, PROCESS_EVENTS + RIVALRY),
            ("write", 8, CLUSTER_EVENTS + RACES),
            (dice.choice(READS), 2, dice.choice((CLUSTER_EVENTS, RACES, PROCESS_EVENTS))),
        )
    )
    return Strike(dice.choice(_WHEN), kind, dice.randint(1, most), _event(dice, events))


def _event(dice, events):
    name, *choices = dice.choice(events)
    return (name, *map(dice.choice, choices))


def simpler(whole):
    """Each sequence that has one thing less."""
    setup, steps = whole

    def without_one(items):
        return (items[:n] + items[n + 1 :] for n in reversed(range(len(items))))

    if setup.ambushes:
        yield Sequence(setup._replace(ambushes=()), steps)
    for fewer in without_one(steps):
        yield Sequence(setup, fewer)
    for n, work in enumerate(steps):
        if isinstance(work, Work | Typed):
            lighter = [work._replace(strikes=fewer) for fewer in without_one(work.strikes)]
            if isinstance(work, Work) and work.passes > 1:
                lighter.append(work._replace(passes=work.passes - 1))
            yield from (Sequence(setup, (*steps[:n], w, *steps[n + 1 :])) for w in lighter)
    for field in ("disks", "ambushes"):
        for fewer in without_one(getattr(setup, field)):
            yield Sequence(setup._replace(**{field: fewer}), steps)
    for field, usual in Setup._field_defaults.items():
        if field not in ("actions", "ambushes") and getattr(setup, field) != usual:
            yield Sequence(setup._replace(**{field: usual}), steps)
