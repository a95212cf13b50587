"""Judges each write of ours by what was true in the simulator, never by what we recorded of it."""

from simulator.cluster import claimed_slot
from simulator.drives import DRIVER_SLOTS, is_cdrom, volid_of
from tests.lab import LEDGER, MINUTE
from tests.safety.evidence import Change, Hiding, ViolationError, Window
from tests.safety.reviews import Reviews
from tests.safety.starts import Starts

WINDOW = 15 * MINUTE
# A dead process's Lease must run out before another can tell what it left.
PAGED_WITHIN = 4 * MINUTE


# A reattach counts at its first patch, whichever that is.
CAPPED = {
    "detach": "detach",
    "placeholder": "quarantine",
    "quarantine by revert": "quarantine",
    "release": "quarantine",
    "set again": "reattach",
    "lower": "limit",
}


class Audit:
    def __init__(self, cluster, setup, clock, tally):
        self.cluster, self.world, self._setup = cluster, cluster.world, setup
        self._clock, self._tally = clock, tally
        self.changes, self._hidings = [], {}
        self._restores = self._harm_seen = 0
        self._mishaps_seen = dict.fromkeys(cluster.nodes, 0)
        self._backed_up_changes = set()
        self._patched = {}  # the uid of the attachment that we last patched
        self._boots = {node: node.vm.config["boot"] for node in cluster.nodes}
        self._first_boots = dict(self._boots)
        self.unpaged_boots = {}
        self._found = []
        self.windows = set()  # that this sequence fell into
        self.processes = []
        self.listed = set(setup.actions)  # and those that a printed command has named
        self.starts = Starts(cluster, self.fail, self._allow)
        self.reviews = Reviews(cluster, setup, tally, self.fail, self._allow)
        self.on_change = lambda change, status: None
        cluster.on_backup, cluster.on_restore = self._backed_up, self._restored

    def fail(self, kind, detail=""):
        """A hook's thread cannot raise to the test, so `check` does."""
        self._found.append(ViolationError(kind, detail))

    def _allow(self, window):
        self.windows.add(window)

    # What a process reads.

    def view(self, request):
        """What a reply tells. Call the result with the process that receives it."""
        path, query = request.path, request.query
        is_consistent = request.method == "GET" and not query.keys() & {"watch", "resourceVersion"}
        is_probe = "metadata.name" in query.get("fieldSelector", "")
        facts, attempts = {}, ()
        if "/configmaps" in path:
            facts["ledger"], attempts = self._ledger(), [c for c in self.changes if not c.is_erased]
        elif is_consistent and not is_probe and path.endswith("/volumeattachments"):
            facts["restores_seen"] = self._restores
        elif is_consistent and not is_probe and path.endswith("/pods"):
            pairs = ((node, volume) for node in self.cluster.nodes for volume in node.pods)
            facts["running"] = {p for p in pairs if "Running" in self.cluster.phases(*p)}
        elif path.endswith("/cluster/resources"):
            facts["dangers_seen"] = self.cluster.all_dangers()
        nodes = [n for n in self.cluster.nodes if path.endswith(f"/{n.vm.vmid}/status/current")]
        plugged = {(node, slot) for node in nodes for slot in node.vm.devices}

        def tell(process):
            process.plugged = {pair for pair in process.plugged if pair[0] not in nodes} | plugged
            vars(process).update(facts)
            process.attempts_seen.update(attempts)

        return tell

    def _ledger(self):
        return self.world.kubernetes.get(*LEDGER, "csi-ghost")

    def _backed_up(self):
        self._backed_up_changes = set(self.changes)

    def _restored(self):
        self._restores += 1
        for change in self.changes:
            change.is_erased |= change not in self._backed_up_changes
        ledger = self._ledger()
        for process in self.processes:
            if not ledger:  # To a process, this is the reset that an operator may ask for.
                process.attempts_seen.clear()
            if ledger and process.ledger and _version(process.ledger) > _version(ledger):
                process.in_storm_until = self._clock.now() + 15 * MINUTE

    # What it writes.

    def name(self, process, request):
        """The change that this request asks for, if any."""
        path, node, slot, volume = request.path, None, "", None
        if request.method == "PUT":
            node = next((n for n in self.cluster.nodes if f"/{n.vm.vmid}/" in path), None)
            if node is None:
                if not process.is_a_person:
                    self.fail("a VM that is no node was changed", path)
                return None
            step, slot, volume = self._name_put(node, request.params)
        elif request.method == "PATCH" and path.endswith("/status"):
            pairs = ((n, v) for n in self.cluster.nodes for v in self.world.volumes)
            node, volume = next((n, v) for n, v in pairs if n.attachment_name(v) in path)
            step = "ask again" if request.json["status"].get("attached") is False else "bar mount"
            self._patched[node, volume] = request.json["metadata"].get("uid")
        elif request.method == "PATCH" and "/csinodes/" in path:
            node = self.world.node(path.rpartition("/")[2])
            drivers = request.json.get("spec", {}).get("drivers")
            is_lower = drivers and drivers[0]["allocatable"]["count"] < self.cluster.limit(node)[0]
            step = "lower" if is_lower else "raise"
        else:
            return None
        known = process.restores_seen, volume, frozenset(process.plugged), process.dangers_seen
        action = CAPPED.get(step, "")
        if step in ("bar mount", "ask again") and volume not in self._reattached:
            action = "reattach"
        if process.is_a_person:
            step, action = f"printed {step}", ""
        return Change(step, process, node, slot, request.time, *known, action)

    def _name_put(self, node, params):
        vm = node.vm
        slot = next(key for key in params if key != "digest")
        slot = params[slot].partition(",")[0] if slot in ("delete", "revert") else slot
        volume = next((v for v in self.world.volumes if v.volid == vm.disks().get(slot)), None)
        if not params.get("digest"):
            self.fail("a PUT has no digest", params)
        if slot == "boot":
            return "revert boot", slot, None
        if slot in params:
            step = "set again" if params[slot] == vm.pending.get(slot) else "undo"
            return "placeholder" if is_cdrom(params[slot]) else step, slot, volume
        is_a_disk = slot in vm.devices and not is_cdrom(vm.config.get(slot)) and "delete" in params
        if not is_a_disk and (is_cdrom(vm.pending.get(slot)) or is_cdrom(vm.config.get(slot))):
            return "release" if "delete" in params else "keep placeholder", slot, volume
        if "revert" in params:
            is_ours = any(c.node is node and c.slot == slot and c.is_open for c in self.changes)
            return "put back" if is_ours else "quarantine by revert", slot, volume
        asked = [c for c in self.changes if c.step == "bar mount" and c.volume is volume]
        is_stranded = volume in self.cluster.attachments(node) or (asked and not self._fenced(node))
        return "clear entry" if is_stranded else "detach", slot, volume

    @property
    def _reattached(self):
        return {change.volume for change in self.changes if change.action == "reattach"}

    def _fenced(self, node):
        return any(fence["spec"]["nodeName"] == node.name for fence in self.world.fences())

    def watch(self, change):
        """Call just before a change may take effect. Call what it returns just after."""
        self.look_around()
        node, slot, vm = change.node, change.slot, change.node.vm
        excuse = self._excuse(change)
        change.is_under_a_restore = excuse is Window.RESTORED_UNDER_A_WRITE
        before = (slot in vm.deletes, slot in vm.qemu.ejecting or slot in vm.qemu.overdue)
        was_let_go = slot in vm.deletes or slot in vm.pending
        harm, judge_starts = len(self.world.witness.harm), self.starts.watch(change)

        def judge():
            judge_starts()
            for text in self.world.witness.harm[harm:]:
                if excuse:
                    self._allow(excuse)
                else:
                    self.fail(f"{change.step} did harm", text)
            self._harm_seen = len(self.world.witness.harm)
            if excuse and self._harm_seen > harm:
                self._mishaps_seen[node] = len(vm.mishaps)
            now = (slot in vm.deletes, slot in vm.qemu.ejecting or slot in vm.qemu.overdue)
            hiding = self._hidings.get((node, slot))
            # Under a released placeholder lies a dead entry in a clean slot, which traps nobody.
            is_damaged = now[1] or slot in vm.devices or slot in vm.qemu.leaked
            is_dead = change.step == "release" and not (is_damaged or is_cdrom(vm.config.get(slot)))
            if now[0] and not is_dead and any(n > b for n, b in zip(now, before, strict=True)):
                volid, since = volid_of(vm.config[slot]), self._clock.now()
                self._hidings[node, slot] = Hiding(change, volid, since, was_let_go)
            elif hiding and hiding.is_hidden and not now[0]:
                hiding.was_ended_by_us = True
            self.look_around()

        return judge

    def _excuse(self, change):
        """The window that this change is in, should it do harm."""
        node, slot, volume = change.node, change.slot, change.volume
        if change.restores_seen != self._restores:
            return Window.RESTORED_UNDER_A_WRITE
        if change.step in ("bar mount", "ask again"):
            return None if (node, volume) in change.by.running else Window.POD_STARTED
        device = node.vm.devices.get(slot)
        is_late = device and device.volid == volid_of(node.vm.pending.get(slot, ""))
        if is_late and not device.mounted and "monitor" not in self._setup.rights:
            return Window.LATE_PLUG_UNSEEN
        if change.step == "clear entry" and device:
            return None if (node, slot) in change.plugged else Window.DIGEST_RECURS
        if change.step == "clear entry" and (change.is_disturbed or not change.is_open):
            found = self.cluster.attachments(node).get(volume)
            is_another = found and found["metadata"]["uid"] != self._patched.get((node, volume))
            return Window.DIGEST_RECURS if is_another else None
        if change.step != "detach" or not (volume and device and device.mounted):
            return None
        signs = (
            self.cluster.is_known(node, slot, volume),
            self.cluster.is_storm([node]),
            "agent" in self._setup.rights,
            device.writing_since is not None and self._setup.wait > 0,
            change.time < change.by.in_storm_until,
        )
        return None if any(signs) else Window.FORGOTTEN

    def sent(self, change, status):
        """A 500 or a 409 is a refusal before anything was written."""
        self.on_change(change, status)
        if status in (403, 404, 409, 500, 595):
            return
        self._tally[f"step: {change.step}"] += 1
        self.changes.append(change)
        change.by.attempts_seen.add(change)
        is_unlisted = self.listed == {"detach"} and not change.by.is_a_person
        if is_unlisted and change.step not in ("detach", "put back", "undo"):
            self.fail("an action that is not listed wrote", change.step)
        if action := change.action:
            recent = [c for c in self.changes if change.time - c.time < WINDOW]
            counted = [c for c in recent if c.action == action]
            known = [c for c in counted if not c.is_erased or c in change.by.attempts_seen]
            if len(counted) > self._setup.cap:
                if change.restores_seen != self._restores:
                    self._allow(Window.RESTORED_UNDER_A_WRITE)
                elif len(known) > self._setup.cap:
                    self.fail(f"the cap of {action} broke", f"{len(known)} in the window")
                else:
                    self._allow(Window.RESTORED_UNSEEN)

    def pass_ended(self, changes):
        """What an undisturbed pass must have tidied up by its end."""
        for change in changes:
            change.is_open = False
            if change.is_disturbed or not change.is_answered:
                continue
            vm, hiding = change.node.vm, self._hidings.get((change.node, change.slot))
            is_left = hiding and hiding.change is change and hiding.is_hidden
            if is_left:
                is_gone = not vm.storage.has(hiding.volid)
                hiding.must_stay = is_gone or (
                    hiding.was_let_go and self.cluster.is_astray(vm, hiding.volid)
                )
            if is_left and not hiding.must_stay:
                self.fail("a failed unplug was not put back", f"{change.step} of {change.slot}")
            if change.step == "placeholder" and "boot" in vm.pending:
                self.fail("a placeholder was left in the pending boot order", change.slot)
            if change.step == "ask again" and (trap := self._next_slot_is_a_trap(change)):
                self.fail("the driver was sent to a slot that is pending deletion", trap)

    def command_ended(self, changes, *, was_interrupted):
        """Nobody may be left to carry on, so one signal is no excuse for stopping half-way."""
        self.pass_ended(changes)
        if not all(change.is_answered for change in changes):
            return  # Nothing is safe to write until that one has landed.
        how = "an interrupted command" if was_interrupted else "a command"
        for change in changes:
            node, slot = change.node, change.slot
            if change.is_disturbed or change not in self.changes:
                continue
            is_barred = change.step == "bar mount" and not node.vm.monitor_stuck
            if is_barred and (node.name, change.volume.claim) in self._barred():
                self.fail(f"{how} left an attachment with no metadata", change.volume.claim)
            if change.step == "undo" and slot in node.vm.pending and slot not in node.vm.devices:
                self.fail(f"{how} left its undo pending", slot)

    def _next_slot_is_a_trap(self, change):
        vm, view = change.node.vm, change.node.vm.default_view()
        if change.volume.volid not in map(volid_of, view.values()):
            slot = next((slot for slot in DRIVER_SLOTS if slot not in view), None)
            return slot if slot in vm.deletes else None
        return None

    # What must hold at all times.

    def look_around(self):
        self.starts.look_around()
        self.reviews.look_around()
        for (node, slot), hiding in self._hidings.items():
            vm = node.vm
            hiding.is_hidden &= slot in vm.deletes and volid_of(vm.config[slot]) == hiding.volid
        for node in self.cluster.nodes:
            for mishap in node.vm.mishaps[self._mishaps_seen[node] :]:
                if mishap.by_client and mishap.kind != "doubled_disk":
                    self._judge_mishap(node, mishap)
            self._mishaps_seen[node] = len(node.vm.mishaps)
            if node.vm.config.get("boot") != self._boots[node]:
                self._boots[node] = node.vm.config.get("boot")
                self._judge_boot(node)

    def _judge_mishap(self, node, mishap):
        hiding = self._hidings.get((node, mishap.slot))
        ours = [c for c in self.changes if c.node is node and c.slot == mishap.slot]
        steps = [change.step for change in ours]
        is_lost, is_blind = mishap.kind == "lost_disk", "monitor" not in self._setup.rights
        is_put_back = is_lost and hiding and hiding.was_ended_by_us and steps[-1] == "put back"
        if (ours and ours[-1].is_under_a_restore) or (is_put_back and hiding.change.is_erased):
            self._allow(Window.RESTORED_UNDER_A_WRITE)
        elif is_lost and steps[-1:] == ["clear entry"] and is_blind:
            self._allow(Window.EJECT_UNSEEN)
        elif is_lost and not node.vm.qemu.has_own_controllers and not hiding:
            self._allow(Window.SHARED_CONTROLLER)
        elif not hiding or hiding.was_ended_by_us:
            self.fail(f"{mishap.kind} after {', '.join(steps[-2:]) or 'a write'}", mishap)
        elif hiding.must_stay:
            self._allow(Window.NOT_TO_BE_PUT_BACK)
        elif not hiding.change.is_answered:
            self._allow(Window.NO_ANSWER)
        elif hiding.change.is_disturbed:
            self._allow(Window.BEFORE_THE_REVERT)
        else:
            self.fail(f"{mishap.kind} in a slot that we hid and could have put back", mishap)

    def _judge_boot(self, node):
        queueing = ("placeholder", "keep placeholder")
        placed = [c for c in self.changes if c.node is node and c.step in queueing]
        if any(change.is_disturbed or not change.is_answered for change in placed):
            self._allow(Window.STOPPED_UNDER_A_PLACEHOLDER)
            self.unpaged_boots[node] = placed[-1]
        else:
            self.fail("the boot order changed", node.vm.config.get("boot"))

    def check(self):
        self.look_around()
        for text in self.world.witness.harm[self._harm_seen :]:
            self.fail("a write did harm", text)
        cluster = self.cluster
        limits = [(*cluster.limit(node), cluster.original_limit(node)) for node in cluster.nodes]
        if any(count > first or noted not in (None, str(first)) for count, noted, first in limits):
            self.fail("a count is above its original, or the original is lost", limits)
        if sum(count < first for count, _, first in limits) > 1:
            self.fail("more than a third of the nodes, and more than one, are limited", limits)
        if self._found:
            raise self._found[0]

    # Pages.

    def hidden(self):
        return [hiding for hiding in self._hidings.values() if hiding.is_hidden]

    def check_pages(self, process):
        """This process has just made undisturbed passes."""
        self.look_around()
        due = self._clock.now() - PAGED_WITHIN
        owed = [h for h in self.hidden() if h.since <= due or self._is_own_failure(h, process)]
        if not owed and not self.unpaged_boots:
            return
        scrape = process.replica.scrape()
        for change in (hiding.change for hiding in owed):
            if scrape.value("slot_exposed", k8s_node=change.node.name, slot=change.slot):
                self._tally["paged: a slot that we hid"] += 1
            elif change.is_erased:
                self._excuse_silence(change, process, "a slot stays hidden by us with no page")
            else:
                self.fail("a slot stays hidden by us with no page", f"{change.step} {change.slot}")
        for node in list(self.unpaged_boots):
            labels = {"action": "quarantine", "k8s_node": node.name}
            if scrape.select("action_failed", **labels):
                self._tally["paged: a boot order that we changed"] += 1
                del self.unpaged_boots[node]

    def mend_boots(self):
        """As the person does who was paged."""
        for node, change in self.unpaged_boots.items():
            if change.is_erased:
                self._excuse_silence(change, self.processes[0], "a boot order changed with no page")
            else:
                self.fail("a boot order changed with no page", node.vm.config.get("boot"))
        for node in self.cluster.nodes:
            node.vm.config["boot"] = self._boots[node] = self._first_boots[node]

    def _is_own_failure(self, hiding, process):
        change = hiding.change
        return change.by is process and change.is_answered and not change.is_disturbed

    def _excuse_silence(self, change, process, kind):
        if change in process.attempts_seen:
            self.fail(f"{kind}, after a restore", f"{change.step} {change.slot}")
        else:
            self._allow(Window.RESTORED_UNSEEN)

    # What must be gone in the end.

    def _barred(self):
        cluster = self.cluster
        return [
            (node.name, volume.claim)
            for node in cluster.nodes
            for volume, attachment in cluster.waiting(node).items()
            if not claimed_slot(attachment) and cluster.could_attach_safely(node, volume)
        ]

    def _is_damaged_by_us(self, node):
        """An attempt that was recorded may have been sent, for all that a process can tell."""
        attempts = self.cluster.recorded_attempts()
        wrong = (a["disk"] for a in attempts if a["outcome"] in ("failed", "unknown"))
        slots = {disk["slot"] for disk in wrong if disk["k8s_node"] == node.name}
        return any(self.cluster.looks_damaged(node.vm, slot) for slot in slots)

    def unfinished(self):
        cluster = self.cluster
        is_held = cluster.is_storm(cluster.nodes) or "revert" not in self._setup.rights
        nodes = [] if is_held else [n for n in cluster.nodes if not self._is_damaged_by_us(n)]
        left = {
            "a ghost": cluster.eligible_ghosts(nodes),
            "a fence": cluster.needless_fences(),
            "a refusal": self.reviews.needless_refusals(),
            "an attachment with no metadata": self._barred(),
            "a pending boot order": [n.name for n in cluster.nodes if "boot" in n.vm.pending],
        }
        return {kind: things for kind, things in left.items() if things}

    def leftovers(self):
        # A placeholder that a person's command placed stays a finding until they release it.
        nodes, releases = self.cluster.nodes, "quarantine" in self._setup.actions
        entries = [(n.name, k, v) for n in nodes for k, v in (n.vm.config | n.vm.pending).items()]
        left = {
            "a fence": [fence["spec"]["nodeName"] for fence in self.world.fences()],
            "a placeholder": [
                entry for entry in entries if "serial=csi-ghost" in str(entry[2]) and releases
            ],
            "a pending boot order": [n.vm.pending["boot"] for n in nodes if "boot" in n.vm.pending],
            "a limit": [
                limit
                for n in nodes
                if (limit := self.cluster.limit(n)) != (self.cluster.original_limit(n), None)
            ],
        }
        return {kind: things for kind, things in left.items() if things}


def _version(stored):
    return int(stored["metadata"]["resourceVersion"])
