# A whole working configuration. To merge it into your own, copy the child routes to the top of
# your list, with their receivers and the inhibit rules.
route:
  receiver: people
  routes:
    # Each of these drives an action. The remediator ignores those whose actions are not listed.
    - receiver: csi-ghost-remediator
      matchers:
        - alertname=~"CsiGhost(Disk|MissingDisk|HalfAttached|NotInQemu|DamagedSlot|StaleEntry|QemuUnresponsive|VmNoFreeSlots)"
      group_by: [alertname]
      group_wait: 10s
      group_interval: 30s
      repeat_interval: 5m
      # The first matching route wins, so without this people would never hear of them.
      continue: true

    # Pages. Grouped by node, so that all that is wrong with one VM is one page.
    - receiver: people
      matchers:
        - alertname=~"CsiGhost.+"
        - severity="critical"
      group_by: [cluster, severity, k8s_node]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 4h

    - receiver: nobody
      matchers:
        - alertname=~"CsiGhost.+"
        - severity="info"

    # Warnings can wait for the morning: give them a quieter receiver if you have one.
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

  # Information shows in Alertmanager and on the dashboards.
  - name: nobody

# A cause mutes its symptoms. An inhibition holds for every receiver, so no alert of the first route
# may be a target. `cluster` keeps apart Kubernetes clusters that share an Alertmanager.
inhibit_rules:
  - source_matchers:
      - alertname="CsiGhostVmDisksCritical"
    target_matchers:
      - alertname="CsiGhostVmDisksHigh"
    equal: [cluster, pve_cluster, vmid]

  - source_matchers:
      - alertname="CsiGhostVmNoFreeSlots"
    target_matchers:
      - alertname=~"CsiGhost(VmDisksCritical|VmDisksHigh|LimitExceedsSlots|StuckAttaching)"
    equal: [cluster, pve_cluster, vmid]

  - source_matchers:
      - alertname=~"CsiGhost(DamagedSlot|SlotExposed|SlotConflict|QemuUnresponsive|UnplugsFailing)"
    target_matchers:
      - alertname=~"CsiGhost(DetachFailed|StuckAttaching|StuckDetaching)"
    equal: [cluster, pve_cluster, vmid]

  - source_matchers:
      - alertname="CsiGhostAttachRefused"
    target_matchers:
      - alertname="CsiGhostStuckAttaching"
    equal: [cluster, pv]

  - source_matchers:
      - alertname="CsiGhostStaleEntry"
    target_matchers:
      - alertname="CsiGhostDuplicateSlot"
    equal: [cluster, pve_cluster, vmid, volume]

  - source_matchers:
      - alertname="CsiGhostUnresolvedAttachment"
    target_matchers:
      - alertname=~"CsiGhost(Stranded|StuckAttaching|StuckDetaching)"
    equal: [cluster, pv]

  - source_matchers:
      - alertname="CsiGhostStorm"
    target_matchers:
      - alertname=~"CsiGhost(InUseWithoutAttachment|UnresolvedAttachment|VmDisksCritical|VmDisksHigh|HeldTooLong|LedgerRestored)"
    equal: [cluster, namespace]

  - source_matchers:
      - alertname="CsiGhostExporterBlind"
    target_matchers:
      - alertname="CsiGhostRemediatorBlind"
    equal: [cluster, source, pve_cluster]

  # The ledger lives in Kubernetes.
  - source_matchers:
      - alertname="CsiGhostExporterBlind"
      - source="kubernetes"
    target_matchers:
      - alertname="CsiGhostRemediatorBlind"
      - source="ledger"
    equal: [cluster, namespace]

  - source_matchers:
      - alertname="CsiGhostRemediatorBlind"
    target_matchers:
      - alertname="CsiGhostHeldTooLong"
    equal: [cluster, namespace]

  - source_matchers:
      - alertname="CsiGhostRemediatorBlind"
      - source="ledger"
    target_matchers:
      - alertname="CsiGhostWebhookFailing"
      - code="503"
    equal: [cluster, namespace]

  - source_matchers:
      - alertname="CsiGhostWebhookFailing"
    target_matchers:
      - alertname="CsiGhostAlertsNotDelivered"
    equal: [cluster, namespace]
