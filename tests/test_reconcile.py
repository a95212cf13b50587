"""What `ghostctl reconcile` says of what it leaves."""

import json


def test_it_names_the_findings_that_it_leaves(lab, command):
    lab.load("wedged-attach")
    run = command("reconcile", "--node", "worker-1")
    assert run.says("not_in_qemu: worker-1")
    assert run.says("ghostctl explain worker-1")
    assert json.loads(command("reconcile", "-o", "json").out)["left"][0]["kind"] == "not_in_qemu"


def test_its_json_has_each_result_and_the_commands_for_a_slot_that_stays_hidden(lab, command):
    ghost = lab.load("healthy").leave_ghost("worker-1")
    ghost.vm.unplug_fault = "timeout"
    lab.refuse_reverts()
    run = command("reconcile", "--apply", "-o", "json")
    document = json.loads(run.out)
    [result], [exposed] = document["results"], document["exposed"]
    assert (run.status, result["action"], result["result"]) == (1, "detach", "failed")
    assert exposed["commands"][0].startswith("kubectl cordon worker-1")
    assert exposed["commands"][1] == f"qm set 201 --revert scsi5 --digest {ghost.vm.digest()}"


def test_a_vm_whose_unplugs_all_fail_gets_two_hidden_slots_at_most_and_one_revert(lab, command):
    vm = lab.load("wedged-unplug").vm(201)
    lab.refuse_reverts()
    for _ in range(3):
        run = command("reconcile", "--apply", "--confirm-after", 0)
        lab.clock.sleep(3600)
    assert list(vm.deletes) == ["scsi2", "scsi5"]
    assert run.says("--revert scsi5,scsi2 --digest") or run.says("--revert scsi2,scsi5 --digest")


def test_an_undo_that_the_token_may_not_do_pauses_nothing(lab, command):
    lab.load("hidden-ghost")
    command("reconcile", "--apply", "--confirm-after", 0)
    lab.revoke("revert")
    run = command("undo", lab.ledger["attempts"][0]["id"], "--apply")
    assert (run.status, run.says("Datastore.Audit"), lab.ledger["pauses"]) == (1, True, [])
