"""Reads Proxmox and Kubernetes, and says where the two disagree."""

__version__ = "0.3.0"
