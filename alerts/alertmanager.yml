# A whole working configuration. To merge it into your own, copy the two child routes to the top
# of your list, with the remediator's receiver and the inhibit rule.
route:
  receiver: people
  routes:
    - receiver: csi-ghost-remediator
      matchers:
        - alertname="CsiGhostDisk"
      group_by: [alertname]
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 5m
      # The first matching route wins, so without this people would never hear of a ghost.
      continue: true

    # Grouped by name alone, so that a storm of ghosts is one notification.
    - receiver: people
      matchers:
        - alertname=~"CsiGhost.+"
      group_by: [alertname]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 4h

receivers:
  - name: csi-ghost-remediator
    webhook_configs:
      - url: http://csi-ghost-remediator:19622/webhook
        send_resolved: true
        # Keeps a payload under the webhook's 8 MiB. The rest arrive as these resolve.
        max_alerts: 1000
        http_config:
          authorization:
            type: Bearer
            credentials_file: /etc/csi-ghost/webhook-token

  # Add your pager, chat or mail here. Until then, people are told nothing.
  - name: people

# Never inhibit CsiGhostDisk: that would hide it from the remediator too.
inhibit_rules:
  - source_matchers:
      - alertname="CsiGhostVmDisksCritical"
    target_matchers:
      - alertname="CsiGhostVmDisksHigh"
    equal: [pve_cluster, vmid]
