"""Advice is carried out against the simulator, and must end in a clean scan or with a person."""

import json
import shlex

import pytest

from csi_ghost.diagnosis.findings import Kind
from simulator import SCENARIOS
from tests.oncall.operator import affected, assert_cured, commands_of, pod_of

# Where the commands stop, and whether saying yes from there on ends in a clean scan.
NEEDS_A_PERSON = {
    "wedged-unplug": ("restarted cold", True),
    "slot-holds": ("restarted cold", True),
    "wedged-hotplug": ("stays silent", True),
    "vm-destroyed": ("Only if it is gone", True),
    "node-deleted": ("retired node", True),
    "etcd-restored": ("If etcd was restored", False),
}


@pytest.mark.parametrize(
    ("name", "has_optional_rights"),
    [
        *((name, False) for name in SCENARIOS if name != "everything"),
        *((name, True) for name in SCENARIOS if name.startswith("slot-")),
    ],
)
def test_the_printed_commands_cure_every_scenario(lab, operator, name, has_optional_rights):
    world = lab.load(name)
    if has_optional_rights:
        lab.grant()
    stopped_at = operator.follow(affected(world))
    words, is_curable = NEEDS_A_PERSON.get(name, (None, True))
    assert (stopped_at is None) if words is None else (words in stopped_at)
    if stopped_at and is_curable:
        assert operator.follow("worker-1", agreeing=True) is None
    if is_curable:
        assert_cured(operator)
    else:
        assert lab.puts == []


def test_a_pod_behind_a_fence_is_told_of_the_fence(lab, operator):
    world = lab.load("healthy")
    ghost = world.leave_ghost("worker-1")
    world.leave_fence("worker-1", ghost.volume, expires_in=60)
    world.pod_comes("worker-1", ghost.volume)
    world.settle()
    answer = str(operator.ask("explain", affected(world))["fixes"])
    assert ("first wait until" in answer, "kube-controller-manager" in answer) == (True, False)
    assert operator.follow(affected(world)) is None
    assert_cured(operator)


def test_the_printed_commands_cure_every_kind_of_finding_at_once(lab, operator):
    world = lab.load("everything")
    lab.grant()
    for node in world.nodes.values():
        operator.region = node.vm.region
        stopped_at = operator.follow(node.name, agreeing=True)
        assert stopped_at is None or (node.name, "host back" in stopped_at) == ("worker-6", True)
    assert operator.ask("scan")["findings"] == []
    assert [mishap for mishap in world.mishaps() if mishap.by_client] == []


def test_every_finding_has_commands_and_every_qm_set_has_the_digest(lab, operator):
    world = lab.load("everything")
    world.fail_unplug("edge-2", "eject")
    lab.grant()
    findings = operator.ask("scan")["findings"]
    assert all(finding["commands"] for finding in findings)
    assert all({"pods", "attachment"} <= finding.keys() for finding in findings)
    steps = [step for finding in findings for step in finding["steps"]]
    sets = [line for step in steps for line in step["commands"] if "qm set" in line]
    assert len(sets) >= 2
    assert all("--digest " in line and "force" not in line for line in sets)
    assert not any("delete volumeattachment" in str(finding["commands"]) for finding in findings)


def test_a_storm_gets_no_advice_to_apply(lab, command):
    world = lab.load("etcd-restored")
    world.leave_fence("worker-1", world.create_volume(), expires_in=-60)
    world.strand_pod("worker-2", "pending")
    world.fail_unplug("worker-3", "eject")
    for words in (["scan"], ["scan", "--node", "worker-1"], ["explain", "worker-2"]):
        for output in ("text", "json"):
            result = command(*words, "-o", output)
            assert result.says("This is a storm")
            assert "--apply" not in result.out


def test_one_node_s_ghost_is_seen_to_be_part_of_a_storm_elsewhere(lab, operator):
    world = lab.load("etcd-restored")
    node = world.add_node("worker-4")
    world.attach(node)
    world.leave_ghost(node)
    answer = operator.ask("explain", "worker-4")
    assert (answer["storm"], "--apply" in json.dumps(answer)) == (True, False)


def test_a_full_node_names_its_waiting_pods_at_once_and_draws_no_free_slot(lab, operator, command):
    world = lab.world
    node = world.add_node("worker-1", limit=30)
    world.add_node("worker-2")
    for _ in range(29):
        world.attach(node)
    volume = world.create_volume()
    pod = f"{volume.namespace}/{world.pod_comes(node, volume)}"
    world.settle()

    full = operator.ask("scan")["findings"][0]
    assert (full["kind"], full["pods"], full["action"]) == ("no_free_slots", [pod], "limit")
    result = command("scan")
    assert (result.status, result.says(f"Pod: {pod}")) == (1, True)
    assert f"\n       o{' #' * 29} -\n" in result.out
    assert command("explain", pod).says("no free lun found")

    assert operator.follow(pod) is None
    assert volume in world.node("worker-2").mounts
    assert [f["kind"] for f in operator.ask("scan")["findings"]] == ["no_free_slots"]


def test_a_pod_that_waits_behind_ghosts_gets_their_slot(lab, operator):
    world = lab.load("slots-exhausted")
    volume = world.create_volume()
    pod = f"{volume.namespace}/{world.pod_comes('worker-1', volume)}"
    world.settle()
    assert operator.follow(pod) is None
    assert [shlex.split(line)[:5] for line in operator.typed] == [
        ["ghostctl", "reconcile", "--node", "worker-1", "--apply"]
    ]
    assert_cured(operator)


def test_a_deleted_node_of_a_destroyed_vm_is_not_asked_back(lab, operator, command):
    lab.load("vm-destroyed").delete_node("worker-1")
    assert "restore" not in command("scan").out.lower()
    assert operator.follow("worker-1") is None
    assert_cured(operator)


@pytest.mark.parametrize("trouble", ["silent", "stopped"])
def test_a_silent_or_stopped_vm_is_incomplete_and_says_where(lab, operator, command, trouble):
    world = lab.load("healthy")
    pod = pod_of(world.attach("worker-1"))
    if trouble == "silent":
        world.vm(201).monitor_stuck = True
    else:
        world.vm(201).stop()
        world.set_ready("worker-1", False)
    for words in (["scan"], ["explain", "worker-1"], ["explain", pod]):
        result = command(*words)
        assert (result.status, result.says("VM 201 in r1 (worker-1)")) == (3, True)
        assert not result.says("No findings")
    assert operator.ask("explain", pod)["commands"]


def test_a_boot_disk_in_three_slots_keeps_its_boot_slot(lab, operator):
    vm = lab.world.add_node("worker-1").vm
    disk = vm.disks()["scsi0"]
    for slot in ("scsi1", "scsi2"):
        vm.mount(vm.add_disk(disk, slot, options=""))
    lab.world.attach("worker-1")
    advice = operator.ask("scan")["findings"][0]["advice"]
    assert "Keep scsi0 and delete scsi1 and scsi2. Never use `force`" in advice

    assert operator.follow("worker-1") is None
    assert [slot for slot, held in vm.disks().items() if held == disk] == ["scsi0"]
    assert (vm.running, lab.world.destroyed) == (True, [])
    assert_cured(operator)


def test_a_restored_disk_in_a_claimed_slot_is_not_met_with_a_restart(lab, operator):
    world = lab.load("healthy")
    disk = world.attach("worker-1", mount=False)
    disk.vm.remove_disk(disk.slot)
    disk.vm.add_disk("local-lvm:vm-201-disk-1", disk.slot, options="")
    world.settle()
    mounted_the_copy = world.mishaps()
    answer = operator.ask("explain", pod_of(disk))
    assert "restarting the VM changes nothing" in answer["fixes"][0]["advice"]
    assert "copy of the volume" in answer["fixes"][0]["steps"][-1]["note"]

    assert operator.follow(pod_of(disk), agreeing=True) is None
    assert not any(line.startswith("qm") for line in operator.typed)
    assert disk.vm.disks()[disk.slot] == "local-lvm:vm-201-disk-1"
    assert_cured(operator, mounted_the_copy)


@pytest.mark.parametrize("has_optional_rights", [False, True])
@pytest.mark.parametrize("how", ["absent", "pending", "not-in-qemu", "poisoned"])
def test_a_waiting_pod_gets_its_disk(lab, operator, how, has_optional_rights):
    disk = lab.load("healthy").strand_pod("worker-1", how)
    if has_optional_rights:
        lab.grant()
    assert operator.follow(pod_of(disk)) is None
    assert_cured(operator)
    needs_restart = how == "poisoned" and not has_optional_rights
    assert any("qm shutdown" in line for line in operator.typed) == needs_restart


@pytest.mark.parametrize("how", ["holds", "eject"])
def test_a_waiting_pod_is_not_sent_into_a_hidden_ghost_s_slot(lab, operator, how):
    world = lab.load("healthy")
    ghost = world.fail_unplug("worker-1", how)
    disk = world.strand_pod("worker-1", "absent")
    assert ghost.slot in operator.ask("explain", pod_of(disk))["fixes"][0]["advice"]
    assert operator.follow(pod_of(disk)) is None
    ghost.vm.guest_wakes()
    assert_cured(operator)


def test_a_hidden_ghost_that_will_not_come_out_is_first_shown_to_the_driver(lab, operator):
    world = lab.load("slot-holds")
    operator.follow("worker-1")
    assert "qm set 201 --revert scsi3 --digest" in operator.typed[1]
    world.pod_comes("worker-1", world.create_volume())
    world.settle()
    assert world.mishaps() == []


def test_a_leak_is_cured_with_no_restart_and_its_line_is_harmless_later(lab, operator):
    world = lab.load("slot-poisoned")
    lab.grant("monitor")
    lines = commands_of(operator, Kind.DAMAGED_SLOT)
    assert operator.follow("worker-1") is None
    assert operator.typed == lines
    disk = world.attach("worker-1")
    assert [operator.run(line) for line in lines] == [False]
    assert (disk.slot, disk.vm.devices[disk.slot].mounted) == ("scsi3", True)


def test_a_pending_removal_of_a_mounted_disk_is_cancelled(lab, operator):
    disk = lab.load("healthy").attach("worker-1", writing=True)
    disk.vm.queue_delete(disk.slot)
    assert operator.follow(pod_of(disk)) is None
    assert [shlex.split(line)[:5] for line in operator.typed] == [
        ["qm", "set", "201", "--revert", disk.slot]
    ]
    assert_cured(operator)


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda lab, ghost: (lab.grant("agent"), ghost.vm.mount(ghost.slot)), "has it mounted"),
        (lambda lab, ghost: ghost.vm.add_disk(ghost.volid, ghost.slot, options=""), "a person"),
        (lambda lab, ghost: lab.world.pod_comes(ghost.node, ghost.volume), "uses its claim"),
        (lambda lab, ghost: lab.world.set_ready(ghost.node, False), "not Ready"),
        (lambda lab, ghost: ghost.vm.config.update(lock="backup"), "locked (backup)"),
        (lambda lab, ghost: ghost.vm.config.update(protection=1), "protection"),
        (lambda lab, ghost: ghost.vm.config.update(hotplug="usb"), "lacks `disk`"),
    ],
)
def test_a_ghost_that_would_be_held_is_told_why_instead(lab, operator, prepare, words):
    prepare(lab, lab.load("healthy").leave_ghost("worker-1"))
    ghost = operator.ask("scan")["findings"][0]
    assert words in ghost["advice"]
    assert not any("--apply" in line or "qm set" in line for line in ghost["commands"])


def test_a_paused_ghost_names_the_pause(lab, operator, command):
    lab.load("hidden-ghost")
    command("pause", "--node", "worker-1", "--reason", "rescuing data")
    assert "rescuing data" in operator.ask("scan")["findings"][0]["advice"]


def test_an_attachment_with_no_pv_is_removed_only_once_its_slot_is_empty(lab, operator):
    world = lab.load("healthy")
    disk = world.attach("worker-1")
    world.kubernetes.erase("persistentvolumes", disk.volume.pv)
    assert disk.volume.handle in operator.follow("worker-1")
    world.pod_goes(disk.node, disk.volume)
    world.kubelet.unmount(disk.node, disk.volume)
    disk.vm.remove_disk(disk.slot)
    assert "delete volumeattachment" in commands_of(operator, Kind.UNRESOLVED_ATTACHMENT)[0]
    assert operator.follow("worker-1") is None


def test_the_map_shows_damaged_and_quarantined_slots(lab, operator, command):
    world = lab.load("healthy")
    lab.grant()
    for slot in ("scsi5", "scsi6"):
        world.fail_unplug("worker-1", "poisoned", slot=slot, entry=False)
    world.vm(201).pending["scsi6"] = "none,media=cdrom,serial=csi-ghost"
    result = command("scan", "--node", "worker-1")
    assert "\n       o # # # # X Q . " in result.out
    assert result.says("X damaged Q quarantined")
    assert result.says("1 damaged, 1 quarantined, 0 free")
    assert operator.follow("worker-1") is None
    assert_cured(operator)


def test_printed_lines_carry_the_flags_that_were_given_and_are_quoted(lab, ghostctl, operator):
    world = lab.load("hidden-ghost")
    world.strand_pod(
        "worker-2", "pending", volume=world.create_volume(zone="pve2", disk="it's $(x); y")
    )
    config = lab.config().rename(lab.directory / "my settings.yaml")
    kubeconfig = lab.directory / "kubeconfig"
    flags = [
        "-c",
        config,
        "--namespace",
        "ops",
        "--kubeconfig",
        kubeconfig,
        "--context",
        "simulator",
    ]
    findings = json.loads(ghostctl("scan", "-o", "json", *flags).out)["findings"]
    lines = [shlex.split(line) for f in findings for s in f["steps"] for line in s["commands"]]
    assert "local-lvm:it's $(x); y" in lines[0]
    for words in lines:
        if words[0] == "ghostctl":
            assert words[-len(flags) :] == list(map(str, flags))
            # The node has local volumes, so `can-drain` says no.
            status = ghostctl(*(word for word in words[1:] if word != "--apply")).status
            assert status == (1 if words[1] == "can-drain" else 0)
        elif words[0] == "kubectl":
            assert words[-2:] == [f"--kubeconfig={kubeconfig}", "--context=simulator"]


def test_an_exposed_slot_is_put_right_before_any_other_detach(lab, operator, command):
    lab.load("wedged-unplug")
    with lab.refuse_reverts():
        command("reconcile", "--apply")
    lab.clock.sleep(6 * 60)
    (advice,) = {(f["advice"], *f["commands"]) for f in operator.ask("scan")["findings"]}
    text, cordon, revert, uncordon = advice
    assert "failed and left scsi2 exposed" in text
    assert cordon.startswith("kubectl cordon worker-1")
    assert revert.startswith("qm set 201 --revert scsi2")
    assert all(map(operator.run, (cordon, revert, uncordon)))
    assert "last unplug on this VM failed" in operator.ask("scan")["findings"][0]["advice"]


def test_a_spent_cap_says_when_to_try_again(lab, command):
    lab.load("crowded-vm")
    command("reconcile", "--apply")
    assert command("explain", "worker-1").says("The cap on detach is spent, so first wait")
    lab.clock.sleep(3600)
    assert not command("explain", "worker-1").says("is spent")


def test_the_printed_resume_line_ends_the_pause(lab, operator, command):
    ghost = lab.load("healthy").leave_ghost("worker-1")
    command("pause", "--volume", ghost.volid, "--reason", "undo")
    operator.run(operator.ask("scan")["findings"][0]["steps"][1]["commands"][0])
    assert operator.ask("status")["pauses"] == []


def test_a_lowered_limit_is_named_and_not_offered_again(lab, command):
    lab.load("wedged-hotplug")
    assert command("explain", "worker-1").says("--action limit")
    command("reconcile", "--action", "limit", "--apply")
    result = command("explain", "worker-1")
    assert result.says("limit 4 (csi-ghost lowered it from 24)")
    assert not result.says("--action limit")
    assert result.out.index("ghostctl can-drain worker-1") < result.out.index("kubectl drain")
    assert command("explain", "search/opensearch-data-1").says("Next:")
    assert command("doctor").says("QEMU does not answer")


def test_a_disk_pending_over_a_poisoned_ghost_is_reattached(lab, operator, command):
    world = lab.load("slot-poisoned")
    lab.grant()
    volume = world.create_volume()
    pod = f"{volume.namespace}/{world.pod_comes('worker-1', volume)}"
    world.settle()
    (line,) = {line for f in operator.ask("scan")["findings"] for line in f["commands"]}
    assert f"--volume {volume.volid} --action reattach --action quarantine --apply" in line
    assert operator.follow(pod) is None
    assert volume in world.node("worker-1").mounts
    assert not any("qm shutdown" in line for line in operator.typed)
    assert world.mishaps() == []


def test_a_pod_is_told_that_it_waits_for_a_reattach(lab, command):
    disk = lab.load("healthy").strand_pod("worker-1", "absent")
    command("reconcile", "--action", "reattach", "--apply")
    result = command("explain", pod_of(disk))
    assert (result.status, result.says("waits for its disk to attach")) == (1, True)
    assert result.says("Reattach ")


def test_a_disk_in_two_slots_is_sound_in_neither(lab, command):
    disk = lab.load("healthy").attach("worker-1")
    disk.vm.add_disk(disk.volid)
    result = command("explain", pod_of(disk))
    assert result.says("the first broken link is the slot")
    assert " # ! ! . " in command("scan").out
