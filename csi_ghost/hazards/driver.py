"""Do we understand the driver? If not, nothing may be written anywhere."""

from csi_ghost.diagnosis.report import Report
from csi_ghost.hazards.hazard import Hazard, Sign
from csi_ghost.hazards.reasons import Reason


def driver_hazard(report: Report) -> Hazard | None:
    if report.unsupported_driver is None:
        return None
    detail = "the driver seems to rename disks, so a ghost cannot be told from a live disk"
    return Hazard(Reason.UNSUPPORTED_DRIVER, Sign.RENAMED_DISKS, detail)
