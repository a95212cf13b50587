"""Checks what csi-ghost assumes of Proxmox against whatever answers at a URL."""
