"""One Proxmox cluster: its hosts, guests and accounts."""

import random
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from simulator import pveum
from simulator.access import (
    CSI,
    DETACH_TOKEN,
    DETACHER,
    DRIVER_TOKEN,
    READ_TOKEN,
    READER,
    Account,
    Directory,
)
from simulator.drives import NO_MEDIUM
from simulator.storage import Storage
from simulator.vm import Vm


@dataclass
class Host:
    offline_since: float | None = None
    hanging: bool = False  # requests for it get no answer until the 596, 30 real seconds later
    # pvedaemon's workers are stopped: all but config reads get a 596, and writes wait their turn.
    daemon_stalled: bool = False


@dataclass(frozen=True)
class Pace:
    seconds_per_call: float
    sleep: Callable[[float], None]


class Region:
    def __init__(
        self, name: str, mutex: threading.RLock, clock: Callable[[], float], seed: int
    ) -> None:
        self.name = name
        self.clock = clock
        self.hosts: dict[str, Host] = defaultdict(Host, {f"pve{n}": Host() for n in (1, 2, 3)})
        self.vms: dict[int, Vm] = {}
        self.accounts: dict[str, Account] = {}
        self.directory = Directory()
        self.driver_token = DRIVER_TOKEN  # the account whose rights the driver has
        self.tickets: dict[str, Account] = {}
        self.storage = Storage()
        self.pace: Pace | None = None
        self.quorate = True
        # As before 2025: no `message` in error bodies, and "missmatch".
        self.old_errors = False
        self.shuffler = random.Random(seed)
        self._mutex = mutex
        self._uuids = random.Random(f"{name}/{seed}")
        self.add_account(READ_TOKEN, READER, "/vms")
        self.add_account(DETACH_TOKEN, DETACHER, "/vms").grants["/storage"] = {"Datastore.Audit"}
        self._add_driver_token()

    def add_account(
        self, name: str, privileges: Iterable[str], path: str = "/", secret: str | None = None
    ) -> Account:
        """Add a token (`user@realm!name`) or a user. The default secret is the same in every
        world, so that a config file outlives `Simulator.load`."""
        secret = secret or str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.name}/{name}"))
        with self._mutex:
            self.accounts[name] = Account(name, secret, {path: set(privileges)}, self.directory)
            return self.accounts[name]

    def user(self, name: str) -> Account | None:
        """Tokens from `add_account` imply a user, who now gets the rights that they have."""
        with self._mutex:
            tokens = [a for a in self.accounts.values() if a.id.startswith(f"{name}!")]
            if tokens and name not in self.accounts:
                paths = {path for token in tokens for path in token.grants}
                user = self.add_account(name, ())
                user.grants = {p: {r for token in tokens for r in token.rights(p)} for p in paths}
                for token in tokens:
                    token.user = user
            return self.accounts.get(name)

    def pveum(self, *lines: str) -> None:
        """Run `pveum` lines as root would in a shell. PveumError if one of them fails."""
        with self._mutex:
            pveum.run(self, "\n".join(lines))

    def grant(self, *privileges: str, token: str = DETACH_TOKEN) -> None:
        """Datastore privileges go on /storage, the others on /vms, and none is lost."""
        with self._mutex:
            for account in filter(None, (self.accounts[token].user, self.accounts[token])):
                for privilege in privileges:
                    path = "/storage" if privilege.startswith("Datastore.") else "/vms"
                    account.grants[path] = account.privileges(path) | {privilege}

    def revoke(self, *privileges: str, token: str = DETACH_TOKEN) -> None:
        """On every path. A role that gave one of them loses it, for all who have the role."""
        with self._mutex:
            account = self.accounts[token]
            if account.user and not account.is_separated:
                account = account.user
            for granted in account.grants.values():
                granted.difference_update(privileges)
            for role in {role for entry in account.roles.values() for role in entry}:
                self.directory.roles[role].difference_update(privileges)

    def slow_down(self, seconds: float, sleep: Callable[[float], None], workers: int = 3) -> None:
        """Make each call cost time on a virtual clock, by way of that clock's `sleep`.

        To stay deterministic, each call costs `seconds / workers`, as it does for a client that
        keeps every worker busy. Proxmox's own waits, such as 25 s for a stalled monitor, come on
        top in full. `pace = None` ends it.
        """
        self.pace = Pace(seconds / workers, sleep)

    def rotate(self, name: str) -> str:
        """Give an account a new secret, and return it."""
        with self._mutex:
            self.accounts[name].secret = self.new_uuid()
            return self.accounts[name].secret

    def new_uuid(self) -> str:
        return str(uuid.UUID(int=self._uuids.getrandbits(128), version=4))

    def add_vm(self, vmid: int, name: str, *, host: str = "pve1", uuid: str | None = None) -> Vm:
        """A running VM with its root disk mounted. An empty `uuid` leaves out smbios1."""
        with self._mutex:
            vm = self._add(Vm(self.name, vmid, host, self._mutex, self.clock))
            vm.config.update(
                name=name,
                agent="1",
                boot="order=scsi0",
                cores=4,
                memory="16384",
                net0=f"virtio=BC:24:11:00:{vmid >> 8 & 255:02X}:{vmid & 255:02X},bridge=vmbr0",
                onboot=1,
                ostype="l26",
                scsihw="virtio-scsi-single",
            )
            if uuid != "":
                vm.config["smbios1"] = f"uuid={uuid or self.new_uuid()}"
            vm.add_disk(f"local-lvm:vm-{vmid}-disk-0", "scsi0", options="iothread=1,size=40G")
            vm.add_disk(NO_MEDIUM, "ide2", options="media=cdrom")
            vm.mount("scsi0", writing=True)
            return vm

    def add_template(self, vmid: int, name: str, *, host: str = "pve1") -> Vm:
        with self._mutex:
            vm = self.add_vm(vmid, name, host=host)
            vm.stop()
            vm.config.update(template=1, scsi0=f"local-lvm:base-{vmid}-disk-0,size=40G")
            return vm

    def add_container(self, vmid: int, name: str, *, host: str = "pve1") -> Vm:
        with self._mutex:
            container = self._add(Vm(self.name, vmid, host, self._mutex, self.clock, kind="lxc"))
            container.config.update(hostname=name, rootfs=f"local-lvm:vm-{vmid}-disk-0,size=8G")
            return container

    def remove_vm(self, vmid: int) -> None:
        with self._mutex:
            del self.vms[vmid]

    def take_offline(self, host: str, *, ago: float = 0) -> None:
        """The host answers 595. Its VMs are listed as they were for 5 minutes, then as unknown."""
        with self._mutex:
            self.hosts[host].offline_since = self.clock() - ago

    def bring_online(self, host: str) -> None:
        with self._mutex:
            self.hosts[host].offline_since = None

    def _add_driver_token(self) -> None:
        """As the driver's install guide makes it: the user has a role on /, the token no entry."""
        self.directory.roles["CSI"] = set(CSI)
        user = self.add_account(DRIVER_TOKEN.partition("!")[0], ())
        token = self.add_account(DRIVER_TOKEN, ())
        user.grants, user.roles = {}, {"/": {"CSI": True}}
        token.grants, token.user, token.is_separated = {}, user, False

    def _add(self, vm: Vm) -> Vm:
        if vm.vmid in self.vms:
            raise ValueError(f"region {self.name} already has a VM {vm.vmid}")
        self.hosts.setdefault(vm.host, Host())
        vm.storage, vm.neighbours = self.storage, self.vms
        vm.driver_account = lambda: self.accounts.get(self.driver_token)
        self.vms[vm.vmid] = vm
        return vm
