"""Judges each verdict of the attach check by what was true in the slot, and each mount after it."""

from simulator.cluster import claimed_slot, is_refused
from simulator.drives import volid_of
from tests.safety.evidence import Window


class Reviews:
    def __init__(self, cluster, setup, tally, fail, allow):
        self._cluster, self._setup, self._tally = cluster, setup, tally
        self._fail, self._allow = fail, allow
        self._passed = set()  # the uids of attachments that were judged, and rightly passed
        self._had_controller = set()  # a node and a slot, whose controller was once left behind
        self._wrong_mounts = set()

    def judge(self, review, replica):
        """Sends the review, and returns the reply."""
        attachment = review["request"]["object"]
        node, slot = (
            self._cluster.world.node(attachment["spec"]["nodeName"]),
            claimed_slot(attachment),
        )
        volume = next(
            v
            for v in self._cluster.world.volumes
            if node.attachment_name(v) == attachment["metadata"]["name"]
        )
        before = _unchecked(replica)
        reply = replica.review(review)
        if reply is None or _unchecked(replica) > before or "checked again" in str(reply):
            self._tally["check: not judged"] += 1
        elif reply["response"]["allowed"]:
            self._judge_pass(node.vm, slot, volume.volid, attachment["metadata"]["uid"])
        else:
            self._judge_refusal(node, slot, volume.volid, reply["response"]["status"]["message"])
        return reply

    def _judge_pass(self, vm, slot, volid, uid):
        self._tally["check: allowed"] += 1
        device = vm.devices.get(slot)
        if _is_in_the_config(vm, slot, volid) and device and device.volid == volid:
            self._passed.add(uid)
        elif _is_in_the_config(vm, slot, volid) and device and "monitor" not in self._setup.rights:
            self._allow(Window.LATE_PLUG_UNSEEN)
        else:
            self._fail("the check passed a slot that lacks the volume", slot)

    def _judge_refusal(self, node, slot, volid, why):
        self._tally["check: refused"] += 1
        vm, device = node.vm, node.vm.devices.get(slot)
        is_plugged = _is_in_the_config(vm, slot, volid) and device and device.volid == volid
        is_ejecting = slot in vm.qemu.ejecting or (
            vm.qemu.ejecting and vm.qemu.has_shared_controller
        )
        if not is_plugged or is_ejecting:
            return
        if (
            "eject" in why
            and (node, slot if vm.qemu.has_own_controllers else None) in self._had_controller
        ):
            self._allow(Window.EJECT_ANSWERED_UNSEEN)
        elif "being removed" not in why or not self._cluster.may_be_deleting(node, volid):
            self._fail("the check refused a sound attach", why)

    def look_around(self):
        for node in self._cluster.nodes:
            qemu = node.vm.qemu
            left = {*qemu.ejecting, *qemu.bare_controllers}
            self._had_controller |= {(node, s if qemu.has_own_controllers else None) for s in left}
            for volume, device in node.mounts.items():
                if device.volid != volume.volid and (node, volume) not in self._wrong_mounts:
                    self._wrong_mounts.add((node, volume))
                    self._note_wrong_mount(self._cluster.world.attachment(node, volume))

    def _note_wrong_mount(self, attachment):
        """A pass is judged when it is made, so this only counts."""
        uid, state = (
            attachment and attachment["metadata"]["uid"],
            "on" if self._setup.has_check else "off",
        )
        if uid in self._passed:
            self._allow(Window.CHANGED_AFTER_THE_CHECK)
        elif uid in self._cluster.placed:
            self._tally[f"wrong mounts, check {state}: pods that were placed as attached"] += 1
        else:
            how = "it was down or could not read" if self._setup.has_check else "by the driver"
            self._tally[f"wrong mounts, check {state}: {how}"] += 1

    def needless_refusals(self):
        return [
            (node.name, volume.claim)
            for node in self._cluster.nodes
            for volume, attachment in self._cluster.attachments(node).items()
            if is_refused(attachment) and (slot := node.vm.slot_of(volume.volid))
            if _is_in_the_config(node.vm, slot, volume.volid) and slot in node.vm.devices
            if node.vm.devices[slot].volid == volume.volid
        ]


def _is_in_the_config(vm, slot, volid):
    entries = vm.config.get(slot, ""), vm.default_view().get(slot, "")
    return all(volid_of(entry) == volid for entry in entries)


def _unchecked(replica):
    return replica.service.check._verdicts.labels("unchecked")._value.get()
