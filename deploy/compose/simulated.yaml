# Settings for the simulator alone. real-clusters.yml does not mount this file.
exporter:
  refresh_interval: 5s
remediator:
  dry_run: false
  confirm_after: 20s
  webhook_token_file: /etc/csi-ghost/webhook-token
