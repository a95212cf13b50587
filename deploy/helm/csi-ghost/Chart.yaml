apiVersion: v2
name: csi-ghost
description: Finds and safely detaches the disks that proxmox-csi-plugin leaves behind in Proxmox VMs
type: application
# Both come from csi_ghost/__init__.py, by `make generate`.
version: 0.3.0
appVersion: 0.3.0
keywords: [proxmox, csi, prometheus, alertmanager]
annotations:
  artifacthub.io/license: Apache-2.0
