"""The printed `pveum` lines, run by bash on the simulator, with everyone's rights compared."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from csi_ghost.permissions import OWN_TOKENS, privilege_refusal
from simulator import DETACH_TOKEN, READ_TOKEN, pveum
from simulator.access import DRIVER_TOKEN

USER = "ghost@pve"
NODES = ("/vms/201", "/vms/202", "/vms/203")
PATHS = ("/", "/vms", *NODES, "/vms/500", "/vms/9999", "/storage", "/storage/local-lvm")
# Hands each call to the test, which answers with an exit status and the output.
PVEUM = """exec 3>&1 1>/dev/null
pveum() { echo "${@@Q}" >&3; read -r status output; echo "$output"; return "$status"; }"""
GUIDE = (Path(__file__).parents[1] / "docs/install.md").read_text()
DOCUMENTED = re.search(r"```sh\n(pveum .*?)```", GUIDE, re.DOTALL)[1]
NO_STORAGE = re.sub(r".*/storage.*\n", "", DOCUMENTED)
POOL = "pveum pool add k8s\npveum pool modify k8s --vms 201,202,203\n"
SET_UPS = {
    "documented": DOCUMENTED,
    "without storage": NO_STORAGE,
    "on the root": NO_STORAGE.replace("/vms", "/"),
    "in a pool": POOL + NO_STORAGE.replace("/vms", "/pool/k8s"),
    "only the user in a pool": POOL + NO_STORAGE.replace("/vms --users", "/pool/k8s --users"),
    "only the user on the root": NO_STORAGE.replace("/vms --users", "/ --users"),
    "one VM read-only": DOCUMENTED
    + f"pveum acl modify /vms/202 --tokens '{DETACH_TOKEN}' --roles GhostRead",
}


def paste(region, lines):
    def answer(words):
        if words[:2] == ["user", "permissions"]:
            return f"0 {json.dumps({words[4]: region.accounts[words[2]].rights(words[4])})}"
        try:
            pveum.run(region, shlex.join(["pveum", *words]))
        except pveum.PveumError:
            return "1"
        return "0"

    script, pipe = "\n".join([PVEUM, *lines]), subprocess.PIPE
    with subprocess.Popen(["bash", "-c", script], stdin=pipe, stdout=pipe, text=True) as shell:
        for call in shell.stdout:
            print(answer(shlex.split(call)), file=shell.stdin, flush=True)
    return shell.returncode


def rights(region):
    accounts = region.accounts.items()
    return {(who, path, p) for who, one in accounts for path in PATHS for p in one.privileges(path)}


@pytest.fixture
def region(lab):
    """It has the driver's account, and none of ours."""
    region = lab.load("healthy").region()
    pveum.run(region, f"pveum user delete {USER}")
    return region


@pytest.fixture
def doctor(command):
    def run(token, *flags):
        result = command("doctor", *flags, "-o", "json", token=token)
        checks = json.loads(result.out)["checks"]
        return result.status, [check for check in checks if check["commands"]]

    return run


def lines_of(checks):
    return [line for check in checks for line in check["commands"]]


def test_the_driver_s_rights_are_left_alone_and_ours_get_tokens_of_their_own(region, doctor):
    before = rights(region)
    _, checks = doctor(DRIVER_TOKEN, "--role", "remediator")
    assert all("tokens of its own" in check["fix"] for check in checks)
    paste(region, lines_of(checks))
    assert {right for right in rights(region) if not right[0].startswith(USER)} == before
    assert doctor(DETACH_TOKEN, "--role", "remediator")[0] == 0
    assert doctor(READ_TOKEN, "--role", "exporter")[0] == 0


def test_the_lines_for_new_tokens_are_the_guide_s_and_leave_an_existing_user_alone(region):
    assert [re.sub(r" (&&|\|\| true)$", "", line) for line in OWN_TOKENS] == DOCUMENTED.splitlines()
    pveum.run(region, SET_UPS["in a pool"])
    before = rights(region)
    paste(region, OWN_TOKENS)
    assert rights(region) == before


@pytest.mark.parametrize("set_up", SET_UPS)
@pytest.mark.parametrize("token", [READ_TOKEN, DETACH_TOKEN])
def test_doctor_s_lines_take_nothing_away_and_add_only_what_it_named(region, doctor, set_up, token):
    pveum.run(region, SET_UPS[set_up])
    for _ in range(2):  # An entry on a VM keeps a grant on /vms from it, which the next run names.
        before = rights(region)
        _, checks = doctor(token)
        assert paste(region, lines_of(checks)) == 0
        after = rights(region)
        assert before <= after
        for who, path, privilege in after - before:
            assert who in (USER, token)
            assert any(privilege in check["text"] for check in checks)
            assert token != READ_TOKEN or privilege.endswith(".Audit")
            assert "pool" not in set_up or path in (*NODES, "/vms/9999", "/storage/local-lvm")
        paste(region, lines_of(checks))
        assert rights(region) == after
    assert doctor(token, "--role", token.partition("!")[2]) == (0, [])


def test_a_narrowed_token_gets_its_write_right_on_the_owner_s_id_alone(region, doctor):
    pveum.run(region, POOL + DOCUMENTED.replace("/vms", "/pool/k8s"))
    before = rights(region)
    status, checks = doctor(DETACH_TOKEN, "--role", "remediator")
    paste(region, lines_of(check for check in checks if check["level"] == "fail"))
    gained = {(who, "/vms/9999", "VM.Config.Disk") for who in (USER, DETACH_TOKEN)}
    assert (status, rights(region) ^ before) == (1, gained)


@pytest.mark.parametrize(("token", "status"), [(READ_TOKEN, 3), (DETACH_TOKEN, 0)])
def test_the_lines_of_orphans_serve_the_remediator_s_token_alone(region, command, token, status):
    pveum.run(region, SET_UPS["in a pool"])
    before = rights(region)
    for _ in range(2):
        paste(region, json.loads(command("orphans", "-o", "json", token=token).out)["commands"])
    assert before <= rights(region)
    assert READ_TOKEN not in {who for who, _, _ in rights(region) - before}
    assert command("orphans", token=token).status == status


def test_nothing_is_granted_if_the_inherited_rights_cannot_be_read():
    lines = privilege_refusal("Sys.Audit", READ_TOKEN, "/vms/201").commands
    script = "\n".join(['pveum() { echo "$1 $2" >&2; false; }', *lines])
    calls = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stderr
    assert set(calls.splitlines()) == {"user permissions"}


@pytest.mark.parametrize("identity", [DETACH_TOKEN, DRIVER_TOKEN, "root@pam"])
def test_an_error_names_the_path_and_leaves_the_lines_to_doctor(identity):
    text = str(privilege_refusal("VM.Config.Disk", identity, "/vms/9999"))
    assert ("on /vms/9999" in text, "ghostctl doctor" in text, "pveum" in text) == (
        True,
        True,
        False,
    )


def test_a_privilege_that_we_do_not_ask_for_gets_no_lines():
    assert privilege_refusal("VM.Monitor", DETACH_TOKEN, "/vms/201").commands == ()
