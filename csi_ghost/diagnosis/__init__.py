"""From a snapshot to a report. Pure: no reads, no clock."""
