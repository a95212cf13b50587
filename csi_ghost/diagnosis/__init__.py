"""From a snapshot to a report. Pure: no reads, no clock."""

from csi_ghost.diagnosis.fleet import diagnose

__all__ = ["diagnose"]
