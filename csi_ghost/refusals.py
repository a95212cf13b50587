"""A refused attach, as its VolumeAttachment's annotation records it."""

from enum import StrEnum, auto
from typing import Self

from msgspec import Struct

from csi_ghost.volumes import SLOTS, Slot

REFUSED = "attach.csi-ghost/refused"
# A person sets this one to "true", to let one attach through.
ALLOWED = "attach.csi-ghost/allow"
# `doctor` creates an attachment of this name as a dry run, and the check denies that.
PROBE_NAME = "csi-ghost-probe"
PROBE_ANSWER = "csi-ghost's attach check answers"


class Fault(StrEnum):
    OTHER_DISK = auto()
    ONLY_PENDING = auto()
    BEING_REMOVED = auto()
    NOT_IN_CONFIG = auto()
    NOT_IN_QEMU = auto()
    OTHER_DISK_OPEN = auto()
    EJECT = auto()
    UNKNOWN = auto()
    RETRY = auto()


# They name no volume, since anyone may call the check.
_WORDS = {
    Fault.OTHER_DISK: "{} holds another disk, or is about to",
    Fault.ONLY_PENDING: "its hot-plug into {} did not finish",
    Fault.BEING_REMOVED: "it is being removed from {}",
    Fault.NOT_IN_CONFIG: "the VM's config does not have it in {}",
    Fault.NOT_IN_QEMU: "QEMU has no disk in {}",
    Fault.OTHER_DISK_OPEN: "QEMU has another volume open in {}",
    Fault.EJECT: "the guest has yet to answer an earlier eject, which would empty {}",
    Fault.UNKNOWN: "it was refused before, and {} could not be checked again",
    Fault.RETRY: "it was refused in {}, and the driver is trying again",
}


class Refusal(Struct, frozen=True):
    slot: Slot | None
    fault: Fault

    @classmethod
    def parse(cls, annotation: str) -> Self:
        """The API server goes by the annotation's presence, so any text is a refusal."""
        slot, _, fault = annotation.partition(": ")
        return cls(SLOTS.get(slot), Fault(fault) if fault in _WORDS else Fault.UNKNOWN)

    @property
    def annotation(self) -> str:
        return f"{self.slot}: {self.fault}"

    @property
    def why(self) -> str:
        return _WORDS[self.fault].format("its slot" if self.slot is None else self.slot)
