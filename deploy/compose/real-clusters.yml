# Points docker-compose.yml at real clusters, in dry run unless CSI_GHOST_DRY_RUN=false:
#
#   CSI_GHOST_SITE=/etc/csi-ghost docker compose -f docker-compose.yml -f deploy/compose/real-clusters.yml up
#
# That folder holds webhook-token, and exporter/ and remediator/ with a config.yaml and a
# kubeconfig each. docs/install.md has the details.

# A project of its own, so that the simulator's alerts and series never mix with real ones.
name: csi-ghost-real

services:
  simulator: !reset null

  csi-ghost-exporter:
    depends_on: !reset {}
    volumes: !override
      - type: bind
        source: ${CSI_GHOST_SITE:?name the folder of your settings}/exporter
        target: /etc/proxmox
        read_only: true
    environment:
      CSI_GHOST_CONFIG: /etc/proxmox/config.yaml
      KUBECONFIG: /etc/proxmox/kubeconfig

  csi-ghost-remediator:
    depends_on: !reset {}
    volumes: !override
      - type: bind
        source: ${CSI_GHOST_SITE:?name the folder of your settings}/remediator
        target: /etc/proxmox
        read_only: true
    environment:
      CSI_GHOST_CONFIG: /etc/proxmox/config.yaml
      KUBECONFIG: /etc/proxmox/kubeconfig
      CSI_GHOST_WEBHOOK_TOKEN_FILE: /etc/csi-ghost/webhook-token
      DRY_RUN: ${CSI_GHOST_DRY_RUN:-true}

secrets:
  webhook-token:
    file: ${CSI_GHOST_SITE:?name the folder of your settings}/webhook-token
