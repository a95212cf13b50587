# Ghosts and storms. `1x9` is ten samples of 1, `_` is no sample, and `stale` ends a series.
rule_files: [../csi-ghost.rules.yml]
evaluation_interval: 1m

tests:
  - name: a ghost fires after 2 minutes and resolves as soon as it is gone
    interval: 1m
    input_series:
      - series: csi_ghost_disk{pve_cluster="r1", vmid="201", k8s_node="worker-1", slot="scsi3", volume="lvm:vm-9999-pvc-a", pv="pvc-a", claim_namespace="shop", claim="db", job="exporter", instance="a:19621", namespace="monitoring", pod="a"}
        values: _x5 1x9 stale
      - series: csi_ghost_vm_up{pve_cluster="r1", vmid="201", k8s_node="worker-1", job="exporter", instance="a:19621", namespace="monitoring", pod="a"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 6m, alertname: CsiGhostDisk, exp_alerts: []}
      - eval_time: 7m
        alertname: CsiGhostDisk
        exp_alerts:
          - exp_labels: {severity: warning, namespace: csi-ghost, pve_cluster: r1, vmid: "201", k8s_node: worker-1, slot: scsi3, volume: "lvm:vm-9999-pvc-a", pv: pvc-a, claim_namespace: shop, claim: db}
            exp_annotations:
              summary: A disk is left in a VM with no VolumeAttachment.
              description: "lvm:vm-9999-pvc-a takes scsi3 of VM 201 (worker-1), and the scheduler cannot see it. Claim: shop/db."
              command: ghostctl explain worker-1
              runbook: docs/runbooks.md#csighostdisk
      - {eval_time: 15m, alertname: CsiGhostDisk, exp_alerts: []}

  - name: a ghost with no PersistentVolume fires too
    interval: 1m
    input_series:
      - series: csi_ghost_disk{pve_cluster="r1", vmid="201", k8s_node="worker-1", slot="scsi3", volume="lvm:vm-9999-pvc-a", pv="", claim_namespace="", claim="", instance="a"}
        values: _x5 1x9 stale
      - series: csi_ghost_vm_up{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 6m, alertname: CsiGhostDisk, exp_alerts: []}
      - eval_time: 7m
        alertname: CsiGhostDisk
        exp_alerts:
          - exp_labels: {severity: warning, namespace: csi-ghost, pve_cluster: r1, vmid: "201", k8s_node: worker-1, slot: scsi3, volume: "lvm:vm-9999-pvc-a"}
            exp_annotations:
              summary: A disk is left in a VM with no VolumeAttachment.
              description: lvm:vm-9999-pvc-a takes scsi3 of VM 201 (worker-1), and the scheduler cannot see it.
              command: ghostctl explain worker-1
              runbook: docs/runbooks.md#csighostdisk
      - {eval_time: 15m, alertname: CsiGhostDisk, exp_alerts: []}

  - name: a ghost seen for one minute never fires, even if the exporter then dies
    interval: 1m
    input_series:
      - series: csi_ghost_disk{pve_cluster="r1", vmid="201", k8s_node="worker-1", slot="scsi3", volume="lvm:vm-9999-pvc-a", pv="pvc-a", claim_namespace="shop", claim="db", instance="a"}
        values: _x5 1 stale
      - series: csi_ghost_vm_up{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 1x5 stale
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="CsiGhostDisk", alertstate="firing"}[1d])
        eval_time: 30m
        exp_samples: []

  - name: ghosts over 5 and over half of the disks page with no remediator
    interval: 1m
    input_series:
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 0x4 6x9 0x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 11x40
      - series: csi_ghost_vm_volume_attachments{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 5x40
    alert_rule_test:
      - {eval_time: 6m, alertname: CsiGhostStorm, exp_alerts: []}
      - eval_time: 7m
        alertname: CsiGhostStorm
        exp_alerts:
          - exp_labels: {severity: critical, namespace: csi-ghost}
            exp_annotations:
              summary: Too many disks look like ghosts to believe it.
              description: 6 disks have no VolumeAttachment. Kubernetes may have lost its records while the disks are still mounted. Detach nothing until you know.
              command: ghostctl scan
              runbook: docs/runbooks.md#csighoststorm
      - {eval_time: 25m, alertname: CsiGhostStorm, exp_alerts: []}

  - name: a few ghosts page when no PersistentVolume or attachment is left
    interval: 1m
    input_series:
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 0x4 2x9 0x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 2x40
      - series: csi_ghost_vm_volume_attachments{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 2x4 0x9 2x20
      - series: csi_ghost_disk{pve_cluster="r1", vmid="201", k8s_node="worker-1", slot="scsi3", volume="lvm:vm-9999-pvc-a", pv="", claim_namespace="", claim="", instance="a"}
        values: _x5 1x9 stale
      - series: csi_ghost_disk{pve_cluster="r1", vmid="201", k8s_node="worker-1", slot="scsi4", volume="lvm:vm-9999-pvc-b", pv="", claim_namespace="", claim="", instance="a"}
        values: _x5 1x9 stale
    alert_rule_test:
      - {eval_time: 6m, alertname: CsiGhostStorm, exp_alerts: []}
      - eval_time: 7m
        alertname: CsiGhostStorm
        exp_alerts:
          - exp_labels: {severity: critical, namespace: csi-ghost}
            exp_annotations:
              summary: Too many disks look like ghosts to believe it.
              description: 2 disks have no VolumeAttachment. Kubernetes may have lost its records while the disks are still mounted. Detach nothing until you know.
              command: ghostctl scan
              runbook: docs/runbooks.md#csighoststorm
      - {eval_time: 25m, alertname: CsiGhostStorm, exp_alerts: []}

  - name: the remediator's storm hold pages with no exporter
    interval: 1m
    input_series:
      - series: csi_ghost_held_disks{reason="storm", instance="a"}
        values: 0x4 66x9 0x20
      - series: csi_ghost_held_disks{reason="storm", instance="b"}
        values: 0x4 66x9 0x20
    alert_rule_test:
      - {eval_time: 6m, alertname: CsiGhostStorm, exp_alerts: []}
      - eval_time: 7m
        alertname: CsiGhostStorm
        exp_alerts:
          - exp_labels: {severity: critical, namespace: csi-ghost}
            exp_annotations:
              summary: Too many disks look like ghosts to believe it.
              description: 66 disks have no VolumeAttachment. Kubernetes may have lost its records while the disks are still mounted. Detach nothing until you know.
              command: ghostctl scan
              runbook: docs/runbooks.md#csighoststorm
      - {eval_time: 25m, alertname: CsiGhostStorm, exp_alerts: []}

  - name: a storm that both services see is one alert
    interval: 1m
    input_series:
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 66x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 66x20
      - series: csi_ghost_held_disks{reason="storm", instance="a"}
        values: 60x20
    promql_expr_test:
      # One series, firing from minute 2 to minute 20.
      - expr: count_values("minutes", count_over_time(ALERTS{alertname="CsiGhostStorm", alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: [{labels: '{minutes="19"}', value: 1}]

  - name: ghosts that are exactly half of the disks are no storm
    interval: 1m
    input_series:
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 10x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 20x20
      - series: csi_ghost_vm_volume_attachments{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 10x20
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="CsiGhostStorm", alertstate="firing"}[1d])
        eval_time: 20m
        exp_samples: []

  - name: five ghosts seen by two replicas are no storm
    interval: 1m
    input_series:
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 5x20
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="b"}
        values: 5x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 5x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="b"}
        values: 5x20
      - series: csi_ghost_disk{pve_cluster="r1", vmid="201", k8s_node="worker-1", slot="scsi3", volume="lvm:vm-9999-pvc-a", pv="pvc-a", claim_namespace="shop", claim="db", instance="a"}
        values: 1x20
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="CsiGhostStorm", alertstate="firing"}[1d])
        eval_time: 20m
        exp_samples: []

  - name: two ghosts with no PersistentVolume beside live disks are no storm
    interval: 1m
    input_series:
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 2x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 3x20
      - series: csi_ghost_vm_volume_attachments{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 1x20
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="CsiGhostStorm", alertstate="firing"}[1d])
        eval_time: 20m
        exp_samples: []

  - name: the same VM id in two regions counts twice
    interval: 1m
    input_series:
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 3x20
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r2", vmid="201", k8s_node="worker-1", instance="b"}
        values: 3x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 4x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r2", vmid="201", k8s_node="worker-1", instance="b"}
        values: 4x20
      - series: csi_ghost_vm_volume_attachments{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 1x20
    promql_expr_test:
      - expr: count_values("minutes", count_over_time(ALERTS{alertname="CsiGhostStorm", alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: [{labels: '{minutes="19"}', value: 1}]

  - name: the exporter's verdict pages for two forgotten disks
    interval: 1m
    input_series:
      - series: csi_ghost_storm_disks{instance="a"}
        values: 0x4 2x9 0x20
      - series: csi_ghost_storm_disks{instance="b"}
        values: 0x4 2x9 0x20
    alert_rule_test:
      - {eval_time: 6m, alertname: CsiGhostStorm, exp_alerts: []}
      - eval_time: 7m
        alertname: CsiGhostStorm
        exp_alerts:
          - exp_labels: {severity: critical, namespace: csi-ghost}
            exp_annotations:
              summary: Too many disks look like ghosts to believe it.
              description: 2 disks have no VolumeAttachment. Kubernetes may have lost its records while the disks are still mounted. Detach nothing until you know.
              command: ghostctl scan
              runbook: docs/runbooks.md#csighoststorm
      - {eval_time: 25m, alertname: CsiGhostStorm, exp_alerts: []}

  - name: most of the disks that can be seen are no storm if the exporter says so
    interval: 1m
    input_series:
      - series: csi_ghost_storm_disks{instance="a"}
        values: 0x20
      - series: csi_ghost_vm_ghost_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 6x20
      - series: csi_ghost_vm_csi_disks{pve_cluster="r1", vmid="201", k8s_node="worker-1", instance="a"}
        values: 8x20
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertname=~"CsiGhostStorm", alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: []
