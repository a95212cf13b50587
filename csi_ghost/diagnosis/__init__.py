"""From a snapshot to a report. Pure: no reads, no clock, no memory."""

from csi_ghost.diagnosis.fleet import diagnose

__all__ = ["diagnose"]
