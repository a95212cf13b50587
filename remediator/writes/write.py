"""The only write to Proxmox: one PUT with a digest, never retried, and the config read back."""

import re

from msgspec import Struct

from csi_ghost.errors import ApiError, Unknown, or_unknown
from csi_ghost.proxmox.vms import Vm, VmConfig
from csi_ghost.proxmox.writer import Proxmox

# Proxmox raises these before it writes anything. Older releases spell it "missmatch".
_NOTHING_WRITTEN = re.compile(
    r"checksum miss?match|VM is locked|can't lock file|protection mode enabled"
    r"|Configuration file '.*' does not exist"
)


class Written(Struct, frozen=True):
    """Only `config` tells what happened: a 200 may have done nothing, and a 400 a great deal."""

    error: ApiError | None
    config: VmConfig | Unknown

    @property
    def is_rejected(self) -> bool:
        """Nothing was written, and nothing will be."""
        error = self.error
        if error is None:
            return False
        return not error.was_sent or (error.status == 500 and _is_early(error))

    @property
    def is_unanswered(self) -> bool:
        """Whatever the config shows now, this PUT may yet land."""
        return self.error is not None and self.error.status is None and not self.is_rejected


def write(proxmox: Proxmox, vm: Vm, digest: str, **params: str) -> Written:
    error = None
    try:
        proxmox.update(vm, digest, **params)
    except ApiError as raised:
        error = raised
    return Written(error, or_unknown(proxmox.config, vm))


def _is_early(error: ApiError) -> bool:
    return _NOTHING_WRITTEN.search(str(error)) is not None
