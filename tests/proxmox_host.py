"""A simulated Proxmox host: real bash, whose `pveum` and `pvesh` the simulator answers."""

import json
import os
import shlex
import ssl
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from simulator import pveum

SCRIPT = Path(__file__).parents[1] / "deploy/proxmox-setup.sh"
# Each call goes to the test, which answers with an exit status and the output. The simulator does
# not listen on Proxmox's port, so `ssh` puts the right one in.
_COMMANDS = """
ask() {{ echo "${{*@Q}}" >&{calls}; read -r -u {replies} s o; echo "$o"; return "$s"; }}
pveum() {{ ask pveum "$@"; }}
pvesh() {{ ask pvesh "$@"; }}
ssh() {{ shift; "$@" | sed s/:8006/:{port}/; return "${{PIPESTATUS[0]}}"; }}
export -f ask pveum pvesh
"""


class ProxmoxHost:
    """The region keeps the driver's account, and loses the simulator's ready-made ones of ours."""

    def __init__(self, sim, directory):
        self.region, self.etc = sim.world.region(), directory / "pve"
        self.calls, self.fails = [], lambda words: False
        self.addresses = {"pve1": "127.0.0.1"}
        self._port = urlsplit(sim.proxmox.url).port
        self.region.pveum("pveum user delete ghost@pve")
        self.write("pve-root-ca.pem", sim.ca_pem)
        certificate = ssl.get_server_certificate(("127.0.0.1", self._port))
        for name in self.region.hosts:
            self.write(f"nodes/{name}/pve-ssl.pem", certificate)

    def write(self, name, text):
        (self.etc / name).parent.mkdir(parents=True, exist_ok=True)
        (self.etc / name).write_text(text)

    def set_up(self, *flags):
        return self.shell(f"ssh root@pve bash -s -- {shlex.join(flags)} <{SCRIPT}")

    def shell(self, line, env=None, cwd=None):
        self._store_tokens()
        (calls, calling), (replied, replies) = os.pipe(), os.pipe()
        script = _COMMANDS.format(calls=calling, replies=replied, port=self._port) + line
        with (
            tempfile.TemporaryFile("w+") as out,
            tempfile.TemporaryFile("w+") as err,
            os.fdopen(calls) as asked,
            os.fdopen(replies, "w") as answers,
            subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                pass_fds=(calling, replied),
                env=(env or os.environ) | {"PVE_ETC": str(self.etc)},
                cwd=cwd,
            ) as bash,
        ):
            os.close(calling)
            os.close(replied)
            for call in asked:
                print(self._answer(shlex.split(call)), file=answers, flush=True)
            bash.wait()
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(line, bash.returncode, out.read(), err.read())

    def _answer(self, words):
        self.calls.append(words)
        if self.fails(words):
            return "255"
        if words[:3] == ["pvesh", "get", "/cluster/status"]:
            hosts = [
                {"type": "node", "name": name, "local": int(name == "pve1"), "ip": ip}
                for name, ip in self.addresses.items()
            ]
            return f"0 {json.dumps([{'type': 'cluster', 'name': 'lab'}, *hosts])}"
        try:
            return f"0 {json.dumps(pveum.answer(self.region, words))}"
        except pveum.PveumError:
            return "255"

    def _store_tokens(self):
        tokens = (account for account in self.region.accounts.values() if "!" in account.id)
        self.write("priv/token.cfg", "".join(f"{t.id} {t.secret}\n" for t in tokens))
