"""Can this VM hot-plug a disk, or unplug one?"""

from collections.abc import Iterator

from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import Unknown
from csi_ghost.hazards.hazard import Hazard, Sign, unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.proxmox.vms import VmStatus


def plug_hazards(vm: NodeVm) -> list[Hazard]:
    return [hazard for hazard in _all(vm) if hazard.sign is not Sign.PROTECTED]


def unplug_hazards(vm: NodeVm) -> list[Hazard]:
    return list(_all(vm))


def _all(vm: NodeVm) -> Iterator[Hazard]:
    config, status = vm.config, vm.status
    # In another node's VM, or another cluster's, every live disk looks like a ghost.
    if vm.doubt:
        detail = f"the VM may not be this node's: {vm.doubt}"
        yield Hazard(Reason.UNVERIFIED_VM, Sign.UNVERIFIED, detail)
    # A plug or unplug through a stuck monitor fails half-way and can ruin the slot.
    if vm.qemu_responsive is False:
        detail = "QEMU does not answer, so a hot-plug or an unplug would fail"
        yield Hazard(Reason.QEMU_UNRESPONSIVE, Sign.QEMU_SILENT, detail)
    if not isinstance(status, VmStatus):
        yield unknown(Sign.STATUS_UNKNOWN, status.cause if status else "its status was not read")
    # A monitor that we may ask, and that gave no answer, may be hiding a damaged slot.
    if isinstance(vm.monitor, Unknown):
        yield unknown(Sign.MONITOR_UNKNOWN, vm.monitor.cause)
    if config.lock:
        detail = f"the VM is locked ({config.lock})"
        yield Hazard(Reason.VM_LOCKED, Sign.LOCKED, detail, name=config.lock)
    if config.is_protected:
        yield Hazard(Reason.VM_PROTECTED, Sign.PROTECTED, "the VM has protection turned on")
    # Any write to a stopped VM applies everyone's pending changes, forced deletes included.
    if isinstance(status, VmStatus) and not status.is_running:
        sign = Sign.STOPPED if status.state == "stopped" else Sign.SUSPENDED
        detail = f"the VM is {status.state}, not running"
        yield Hazard(Reason.VM_STOPPED, sign, detail, name=status.state)
    # Proxmox would answer 200, unplug nothing, and hide the disk from the driver.
    if not config.hotplugs_disks:
        detail = "the VM's hotplug option lacks `disk`"
        yield Hazard(Reason.HOTPLUG_DISABLED, Sign.HOTPLUG_OFF, detail)
