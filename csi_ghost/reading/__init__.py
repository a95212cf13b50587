"""Reads Proxmox and Kubernetes, and never writes to either.

A *signal* is one kind of read. A *refresh* is the exporter's round over the fleet, and a *survey*
the remediator's round over the configs. A *look* is a fresh read of chosen VMs and Kubernetes.

`signals` says what can be read, `schedule` what is due, `poller` reads it, `memory` keeps the
answers, and `confirming` decides which findings to believe. `reader` joins them.
"""

from csi_ghost.reading.reader import Reader

__all__ = ["Reader"]
