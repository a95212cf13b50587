from concurrent.futures import ThreadPoolExecutor

from tests.e2e.stack.process import program, run

CURES = {
    "missing-disk": ["reattach scsi3 of worker-1", "starts"],
    "slot-poisoned": ["quarantine scsi3 of worker-1", "mounts its disk in scsi4 of worker-1"],
    "wedged-hotplug": ["limit worker-1", "in scsi8 of worker-2", "in scsi5 of worker-1"],
    "wrong-disk": [
        "shop/data-db-0 mounts the disk of ",
        "refused the attach to worker-1: scsi3 holds another disk",
        "shop/data-db-0 mounts its own disk",
    ],
}


def test_the_demo_shows_each_cure_through_the_relay():
    def play(scenario):
        command = [program("ghostctl"), "demo", "--scenario", scenario]
        return " ".join(run(command, env={"PATH": ""}, timeout=300).stdout.split())

    with ThreadPoolExecutor() as pool:
        outputs = pool.map(play, CURES)
    for output, phrases in zip(outputs, CURES.values(), strict=True):
        for phrase in (*phrases, "No findings on 3 VMs"):
            assert phrase in output
