"""What the token may do, asked rarely, so that an optional signal costs nothing where it is off."""

from collections.abc import Mapping, Set

from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.proxmox.reader import ProxmoxReader

_GRANTS_KEPT = 10 * 60
_PATH_KEPT = 3 * 60
_FAILURE_KEPT = 60


class Rights:
    def __init__(self, proxmox: ProxmoxReader, clock: Clock) -> None:
        self._proxmox = proxmox
        self._clock = clock
        self._grants: Mapping[str, Set[str]] | None = None
        self._in_pools: set[str] = set()
        self._renew_at = float("-inf")
        self._paths: dict[str, tuple[Set[str], float]] = {}

    def renew(self) -> None:
        now = self._clock.uptime()
        if now < self._renew_at:
            return
        grants = or_unknown(self._proxmox.privileges)
        if isinstance(grants, Unknown):
            self._renew_at = now + _FAILURE_KEPT
            return
        self._grants, self._renew_at = grants, now + _GRANTS_KEPT
        self._in_pools = {p for path in grants if path.startswith("/pool") for p in grants[path]}

    def worth_trying(self, privileges: Set[str], vmid: int) -> bool:
        """True when in doubt: a needless call only gets a 403."""
        if self._grants is None or not privileges:
            return True
        granted = (self._grants.get(path, ()) for path in (f"/vms/{vmid}", "/vms", "/"))
        return any(not privileges.isdisjoint(held) for held in (*granted, self._in_pools))

    def may(self, privilege: str, path: str) -> bool | Unknown:
        now = self._clock.uptime()
        if path not in self._paths or now - self._paths[path][1] >= _PATH_KEPT:
            answer = or_unknown(self._proxmox.privileges, path)
            if isinstance(answer, Unknown):
                return answer
            self._paths[path] = answer.get(path, frozenset()), now
        return privilege in self._paths[path][0]
