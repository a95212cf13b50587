# The attach check: a refusal that stays, attaches that it cannot judge, and those that it never sees.
rule_files: [../csi-ghost.rules.yml]
evaluation_interval: 1m

tests:
  - name: a refusal that stays for 10 minutes pages, and one that is cured does not
    interval: 1m
    input_series:
      - series: csi_ghost_finding{kind="attach_refused", pve_cluster="r1", vmid="201", k8s_node="worker-1", slot="scsi3", volume="lvm:vm-9999-pvc-a", pv="pvc-a", claim_namespace="shop", claim="db", instance="a"}
        values: _x5 1x19 stale
      - series: csi_ghost_finding{kind="attach_refused", pve_cluster="r1", vmid="202", k8s_node="worker-2", slot="scsi1", volume="lvm:vm-9999-pvc-b", pv="pvc-b", claim_namespace="shop", claim="cache", instance="a"}
        values: _x3 1x8 stale
    alert_rule_test:
      - {eval_time: 14m, alertname: CsiGhostAttachRefused, exp_alerts: []}
      - eval_time: 15m
        alertname: CsiGhostAttachRefused
        exp_alerts:
          - exp_labels: {severity: critical, namespace: csi-ghost, kind: attach_refused, pve_cluster: r1, vmid: "201", k8s_node: worker-1, slot: scsi3, volume: "lvm:vm-9999-pvc-a", pv: pvc-a, claim_namespace: shop, claim: db}
            exp_annotations:
              summary: The attach check keeps a pod waiting.
              description: "The attach of lvm:vm-9999-pvc-a to scsi3 of VM 201 (worker-1) is refused, and nothing has cured the slot. Its pod cannot start. Claim: shop/db."
              command: ghostctl explain shop/db
              runbook: docs/runbooks.md#csighostattachrefused
      - {eval_time: 35m, alertname: CsiGhostAttachRefused, exp_alerts: []}

  - name: attaches that keep passing unchecked warn, however often another is refused
    interval: 1m
    input_series:
      - series: csi_ghost_attach_checks_total{verdict="unchecked", instance="a"}
        values: 0+1x90 90x100
      - series: csi_ghost_attach_checks_total{verdict="allowed", instance="b"}
        values: 0+1x190
      - series: csi_ghost_attach_checks_total{verdict="refused", instance="b"}
        values: 0+20x190
    alert_rule_test:
      - {eval_time: 65m, alertname: CsiGhostAttachesUnchecked, exp_alerts: []}
      - eval_time: 66m
        alertname: CsiGhostAttachesUnchecked
        exp_alerts:
          - exp_labels: {severity: warning, namespace: csi-ghost}
            exp_annotations:
              summary: The attach check keeps passing attaches that it cannot judge.
              description: For over an hour, more than a quarter of all attaches have passed unchecked. A pod could mount another volume's disk.
              command: ghostctl doctor --role remediator
              runbook: docs/runbooks.md#csighostattachesunchecked
      - {eval_time: 135m, alertname: CsiGhostAttachesUnchecked, exp_alerts: []}

  - name: one burst of unchecked attaches, and then a small share, stay silent
    interval: 1m
    input_series:
      - series: csi_ghost_attach_checks_total{verdict="unchecked", instance="a"}
        values: 0x4 100+1x190
      - series: csi_ghost_attach_checks_total{verdict="allowed", instance="a"}
        values: 0+4x195
    alert_rule_test:
      - {eval_time: 64m, alertname: CsiGhostAttachesUnchecked, exp_alerts: []}
      - {eval_time: 71m, alertname: CsiGhostAttachesUnchecked, exp_alerts: []}
      - {eval_time: 190m, alertname: CsiGhostAttachesUnchecked, exp_alerts: []}

  - name: attaches that complete with no check warn, until checks come again
    interval: 1m
    input_series:
      - series: csi_ghost_attaches_seen_total{instance="a"}
        values: 0x69 3x30 3+1x40
      - series: csi_ghost_attach_checks_total{verdict="allowed", instance="a"}
        values: 0x100 0+1x40
    alert_rule_test:
      - {eval_time: 84m, alertname: CsiGhostAttachCheckBypassed, exp_alerts: []}
      - eval_time: 85m
        alertname: CsiGhostAttachCheckBypassed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: csi-ghost}
            exp_annotations:
              summary: Attaches do not reach the attach check.
              description: Most attaches of the last hour completed with no check. The API server cannot reach the remediator, or does not trust its certificate.
              command: ghostctl doctor --role remediator
              runbook: docs/runbooks.md#csighostattachcheckbypassed
      - {eval_time: 105m, alertname: CsiGhostAttachCheckBypassed, exp_alerts: []}

  - name: three replicas that share the checks stay silent
    interval: 1m
    input_series:
      - {series: 'csi_ghost_attaches_seen_total{instance="a"}', values: 0+3x90}
      - {series: 'csi_ghost_attaches_seen_total{instance="b"}', values: 0+3x90}
      - {series: 'csi_ghost_attaches_seen_total{instance="c"}', values: 0+3x90}
      - {series: 'csi_ghost_attach_checks_total{verdict="allowed", instance="a"}', values: 0+1x90}
      - {series: 'csi_ghost_attach_checks_total{verdict="allowed", instance="b"}', values: 0+1x90}
      - {series: 'csi_ghost_attach_checks_total{verdict="allowed", instance="c"}', values: 0+1x90}
    alert_rule_test:
      - {eval_time: 90m, alertname: CsiGhostAttachCheckBypassed, exp_alerts: []}

  - name: one attach that a person let through stays silent
    interval: 1m
    input_series:
      - {series: 'csi_ghost_attaches_seen_total{instance="a"}', values: 0x69 1x30}
      - {series: 'csi_ghost_attach_checks_total{verdict="allowed", instance="a"}', values: 0x100}
    alert_rule_test:
      - {eval_time: 95m, alertname: CsiGhostAttachCheckBypassed, exp_alerts: []}
