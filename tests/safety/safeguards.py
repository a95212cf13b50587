"""What `mutants` takes out, besides the guards, which it finds by itself."""

# The test files that must notice a missing guard of each action.
TESTS = {
    "detach": ("guards", "ledger", "slots"),
    "reattach": ("interruptions", "reattach"),
    "quarantine": ("quarantine",),
    "limit": ("limit",),
}

_DETACH = ("detach", "ledger")
_REATTACH, _QUARANTINE, _LIMIT = TESTS["reattach"], TESTS["quarantine"], TESTS["limit"]
_MACHINE = ("state_machine",)


def _acting(module, old, new):
    is_write = module in ("fences", "placeholder", "unplug", "write")
    folder = "" if module == "turn" else "writes/" if is_write else "actions/"
    return f"remediator/{folder}{module}.py", old, new


_NO_DIGEST = ("csi_ghost/proxmox/writer.py", "**params, digest=digest)", "**params)")
_LATER_DIGEST = _acting("write", "update(vm, digest,", "update(vm, proxmox.config(vm).digest,")
_NO_FENCE = _acting("detach", "_raise_fences(turn, case, fences)", "pass")
_NO_PUT_BACK = _acting("unplug", "_PUT_BACK_TRIES = 3", "_PUT_BACK_TRIES = 0")
_NO_MENDING = _acting("placeholder", "for _ in range(4):", "for _ in ():")

# A name: the test files that must notice, a word in the likeliest test, then a file, a text in it
# and its replacement.
STEPS = {
    "all: the digest": (_DETACH, "reused", *_NO_DIGEST),
    "all: the digest of the read that decided": (("interruptions",), "reused", *_LATER_DIGEST),
    "all: the Lease": (
        _DETACH,
        "waits_while",
        "remediator/state/lease.py",
        "if lease and not is_ours",
        "if False",
    ),
    "all: the Lease, asked again": (
        _DETACH,
        "lost_the_lease",
        *_acting("turn", "elif not is_ours:", "elif False:"),
    ),
    "all: the 10 s limit": (
        _DETACH,
        "frozen",
        *_acting("turn", "_FRESH_FOR = 10", "_FRESH_FOR = 999"),
    ),
    "all: the second read": (
        _DETACH,
        "guard_runs_again",
        *_acting(
            "turn", "        self._judge(amended)\n        return amended", "        return before"
        ),
    ),
    "all: the guards inside the ledger's write": (
        _DETACH,
        "pause_that_lands",
        *_acting(
            "turn",
            "self._judge(replace(case, ledger=records.ledger, journal=records.journal))",
            "pass",
        ),
    ),
    "all: holding what is unknown": (
        ("guards",),
        "failed_read",
        "remediator/guards.py",
        "return Hold(Reason.UNKNOWN, case.cause)",
        "return None",
    ),
    "all: the complete survey": (
        ("storm",),
        "survey",
        "remediator/guards.py",
        "if not case.is_surveyed:",
        "if False:",
    ),
    "all: noticing a restore": (
        ("storm",),
        "restore",
        "remediator/state/store.py",
        "if known and stored and went_back(known, stored):",
        "if False:",
    ),
    "all: the API server's clock": (
        ("time",),
        "live_fence",
        "remediator/engine.py",
        "self.clock = clock = kube.clock",
        "self.clock = clock",
    ),
    "detach: the fence": (_DETACH, "last_moment", *_NO_FENCE),
    "detach: the fence's finalizer": (_DETACH, "fence", *_acting("fences", "[_FINALIZER],", "[],")),
    "detach: the fence after unknown": (
        _DETACH,
        "fourteen",
        *_acting("detach", "if outcome is not Outcome.UNKNOWN and not", "if not"),
    ),
    "detach: the fence while QEMU is silent": (
        ("interruptions",),
        "queued",
        *_acting("detach", "return unplug.qemu_holds_it is None", "return False"),
    ),
    "detach: the fence while the guest ejects": (
        ("slots",),
        "ejecting",
        *_acting("detach", "vm.monitor is not None and", "False and"),
    ),
    "detach: the fence past its expiry while the guest ejects": (
        ("slots",),
        "ejecting",
        *_acting("aftermath", " and not vm.may_eject(fence.volume)", ""),
    ),
    "detach: the fence while the host is stalled": (
        ("time",),
        "stalled",
        *_acting("aftermath", " and tools.has_drained(vm)", ""),
    ),
    "detach: the revert": (("slots",), "another_slot", *_NO_PUT_BACK),
    "detach: the page for a hidden slot": (
        ("slots",),
        "paged",
        *_acting("unplug", "is_exposed = not is_as_found and (", "is_exposed = False and ("),
    ),
    "detach: the record of a slot before it is hidden": (
        ("interruptions",),
        "died",
        *_acting("unplug", "        if self._entry.pending_add:\n", "        if True:\n"),
    ),
    "reattach: clearing the metadata": (
        _REATTACH,
        "fifteen",
        *_acting(
            "reattach/steps",
            "            turn.tools.observer.kube.patch(",
            "            is_clearing or turn.tools.observer.kube.patch(",
        ),
    ),
    "reattach: the wait": (
        _REATTACH,
        "fifteen",
        *_acting("reattach/guards", "_SETTLE_FOR = 15", "_SETTLE_FOR = 0"),
    ),
    "reattach: reading again": (
        _REATTACH,
        "watch_lags",
        *_acting(
            "reattach/steps",
            ".entries[0])\n    case = turn.confirm(case)",
            ".entries[0])\n    turn._read_at = turn.tools.clock.uptime()",
        ),
    ),
    "reattach: deleting the entry": (
        _REATTACH,
        "gets_its_disk",
        *_acting("reattach/steps", "= unplug.run()", '= Outcome.DETACHED, ""'),
    ),
    "reattach: covering a poisoned slot": (
        _REATTACH,
        "poisoned",
        *_acting("reattach/steps", "if state.is_poisoned:", "if False:"),
    ),
    "reattach: waiting out an unanswered delete": (
        _REATTACH,
        "unanswered",
        *_acting("reattach/steps", "if is_open:", "if False:"),
    ),
    "reattach: handing back": (
        _REATTACH,
        "gets_its_disk",
        *_acting("reattach/steps", '{"attached": is_clearing,', '{"attached": True,'),
    ),
    "reattach: the resourceVersion": (
        _REATTACH,
        "last_moment",
        *_acting("reattach/steps", ', "resourceVersion": va.resource_version', ""),
    ),
    "reattach: checking the cure": (
        _REATTACH,
        "does_not_cure",
        *_acting("reattach/steps", "if va and state.is_cured:", "if va:"),
    ),
    "reattach: giving back what an attempt left": (
        _REATTACH,
        "back",
        *_acting("reattach/__init__", "if act.attachment_uid in bare]", "if False]"),
    ),
    "quarantine: the revert": (
        _QUARANTINE,
        "is_reverted",
        *_acting("quarantine", "_send(turn, case, act, revert=case.disk.slot)", "act"),
    ),
    "quarantine: the placeholder": (
        _QUARANTINE,
        "gets_a_placeholder",
        *_acting(
            "placeholder",
            "write(proxmox, vm.vm, vm.config.digest, **{str(slot): PLACEHOLDER})",
            "Written(None, vm.config)",
        ),
    ),
    "quarantine: the revert of boot": (_QUARANTINE, "boot_order_stays", *_NO_MENDING),
    "quarantine: the page for a live boot order": (
        _QUARANTINE,
        "live_boot",
        *_acting(
            "placeholder",
            "return turn.finish(case, act, Ending.FAILED,",
            "return turn.finish(case, act, Ending.DONE,",
        ),
    ),
    "quarantine: the release": (
        _QUARANTINE,
        "placeholder_goes",
        *_acting("quarantine", "_send(turn, case, act, delete=case.disk.slot)", "act"),
    ),
    "quarantine: reverting a failed release": (
        _QUARANTINE,
        "release_that_fails",
        *_acting("placeholder", " and entry.pending_delete:\n", " and False:\n"),
    ),
    "quarantine: settling after a crash": (
        _QUARANTINE,
        "crash",
        *_acting("quarantine", "in scene.under_way(NAME):", "in ():"),
    ),
    "quarantine: mending after it gave up": (
        _QUARANTINE,
        "given_up",
        *_acting("quarantine", "if is_given_up and", "if False and"),
    ),
    "limit: the patch": (
        _LIMIT,
        "wedged",
        *_acting("limit", "kube.patch(CSI_NODES, node.name, patch)", "pass"),
    ),
    "limit: the annotation": (
        _LIMIT,
        "wedged",
        *_acting("limit", "None if goal.original is None else str(goal.original)", "None"),
    ),
    "limit: the resourceVersion": (
        _LIMIT,
        "last_moment",
        *_acting("limit", '"resourceVersion": stored.metadata.resource_version, ', ""),
    ),
    "limit: never above the original": (
        _LIMIT,
        "ghost",
        *_acting(
            "limit",
            "if highest is not None and fits >= highest:",
            "if highest is not None and fits >= highest and original is None:",
        ),
    ),
    "limit: restoring": (
        _LIMIT,
        "wedged",
        *_acting("limit", "elif is_limited and (goal", "elif False and (goal"),
    ),
    "limit: restoring when switched off": (
        _LIMIT,
        "removed_action",
        *_acting("limit", "if _is_off(scene.policy):", "if False:"),
    ),
    "limit: settling after a crash": (
        _LIMIT,
        "crash",
        *_acting("limit", "if acts := scene.under_way(NAME):", "if acts := ():"),
    ),
    "the state machine alone: the digest": (_MACHINE, "", *_NO_DIGEST),
    "the state machine alone: the fence": (_MACHINE, "returns", *_NO_FENCE),
    "the state machine alone: the revert": (_MACHINE, "", *_NO_PUT_BACK),
    "the state machine alone: the revert of boot": (_MACHINE, "", *_NO_MENDING),
}
