# Generated from csi-ghost.rules.yml by `make generate`. Edit that file, not this one.
# Add the label that your Prometheus selects rules by, usually `release: <the stack's name>`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: csi-ghost
  namespace: csi-ghost
spec:
  groups:
    - name: csi-ghost-disks
      rules:
        # Resolves as soon as the VM is seen without the ghost. While the VM cannot be seen, the
        # second branch keeps an alert that is already firing, for up to 15 minutes.
        - alert: CsiGhostDisk
          expr: |
            max by (pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (
              csi_ghost_disk
              or (
                last_over_time(csi_ghost_disk[15m])
                and on (pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim)
                  ALERTS{alertname="CsiGhostDisk", alertstate="firing"}
                unless on (pve_cluster, vmid, k8s_node) csi_ghost_vm_up == 1
              )
            )
          for: 2m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A disk is left in a VM with no VolumeAttachment.
            description: "{{ $labels.volume }} takes {{ $labels.slot }} of VM {{ $labels.vmid }} ({{ $labels.k8s_node }}), and the scheduler cannot see it."
            runbook: docs/runbooks.md#csighostdisk

        # The exporter's branches page where no remediator runs. The exporter does not count
        # PersistentVolumes, so "no ghost has one and nothing is attached" stands for "none at all".
        - alert: CsiGhostStorm
          expr: |
            (
              sum(max by (pve_cluster, vmid) (csi_ghost_vm_ghost_disks)) > 5
                > sum(max by (pve_cluster, vmid) (csi_ghost_vm_csi_disks)) / 2
            ) or (
              sum(max by (pve_cluster, vmid) (csi_ghost_vm_ghost_disks)) > 1
                unless on () csi_ghost_disk{pv!=""}
                unless on () csi_ghost_vm_volume_attachments > 0
            ) or (
              max(csi_ghost_held_disks{reason="storm"}) > 0
            )
          for: 2m
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: Too many disks look like ghosts to believe it.
            description: "{{ $value }} disks have no VolumeAttachment. Kubernetes may have lost its records while the disks are still mounted. Detach nothing until you know."
            runbook: docs/runbooks.md#csighoststorm

    - name: csi-ghost-capacity
      rules:
        # Set the two thresholds here. They count every SCSI disk, the boot disk included.
        - record: csi_ghost:vm_disks:warning_threshold
          expr: vector(20)
        - record: csi_ghost:vm_disks:critical_threshold
          expr: vector(25)

        - alert: CsiGhostVmDisksHigh
          expr: |
            max by (pve_cluster, vmid, k8s_node) (csi_ghost_vm_scsi_disks)
              >= scalar(min(csi_ghost:vm_disks:warning_threshold))
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A VM holds many disks.
            description: "VM {{ $labels.vmid }} ({{ $labels.k8s_node }}) holds {{ $value }} SCSI disks. Hot-plug gets less reliable as the count grows."
            runbook: docs/runbooks.md#csighostvmdiskshigh

        - alert: CsiGhostVmDisksCritical
          expr: |
            max by (pve_cluster, vmid, k8s_node) (csi_ghost_vm_scsi_disks)
              >= scalar(min(csi_ghost:vm_disks:critical_threshold))
          for: 5m
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: A VM holds so many disks that hot-plug may wedge.
            description: "VM {{ $labels.vmid }} ({{ $labels.k8s_node }}) holds {{ $value }} SCSI disks. The next attach or detach may time out."
            runbook: docs/runbooks.md#csighostvmdiskscritical

        - alert: CsiGhostVmNoFreeSlots
          expr: min by (pve_cluster, vmid, k8s_node) (csi_ghost_vm_free_slots) == 0
          for: 2m
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: A VM has no free SCSI slot.
            description: "scsi1 to scsi29 of VM {{ $labels.vmid }} ({{ $labels.k8s_node }}) are all taken, so no further volume can attach there."
            runbook: docs/runbooks.md#csighostvmnofreeslots

    - name: csi-ghost-findings
      rules:
        - alert: CsiGhostSlotConflict
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="slot_conflict"})
          for: 2m
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: Two volumes claim one slot.
            description: "{{ $labels.slot }} of VM {{ $labels.vmid }} ({{ $labels.k8s_node }}) is claimed by two volumes, so a pod may get the wrong disk."
            runbook: docs/runbooks.md#csighostslotconflict

        - alert: CsiGhostMissingDisk
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="missing_disk"})
          for: 5m
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: An attached volume is not in its VM.
            description: "Kubernetes has {{ $labels.volume }} attached, but VM {{ $labels.vmid }} ({{ $labels.k8s_node }}) lacks it or is about to drop it."
            runbook: docs/runbooks.md#csighostmissingdisk

        - alert: CsiGhostHalfAttached
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="half_attached"})
          for: 5m
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: An attached volume was never plugged in.
            description: "{{ $labels.volume }} is only pending in {{ $labels.slot }} of VM {{ $labels.vmid }} ({{ $labels.k8s_node }}), so its pod cannot mount it."
            runbook: docs/runbooks.md#csighosthalfattached

        - alert: CsiGhostNotInQemu
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="not_in_qemu"})
          for: 5m
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: An attached volume is in the VM's config but not in QEMU.
            description: "QEMU has no {{ $labels.slot }} in VM {{ $labels.vmid }} ({{ $labels.k8s_node }}), so the guest cannot see {{ $labels.volume }}."
            runbook: docs/runbooks.md#csighostnotinqemu

        - alert: CsiGhostInUseWithoutAttachment
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="in_use_without_attachment"})
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A volume is in use with no VolumeAttachment.
            description: "Node {{ $labels.k8s_node }} reports {{ $labels.volume }} in use, but no VolumeAttachment records it. It may be mounted."
            runbook: docs/runbooks.md#csighostinusewithoutattachment

        - alert: CsiGhostStuckAttaching
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="stuck_attaching"})
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A volume does not finish attaching.
            description: "{{ $labels.volume }} has been attaching to {{ $labels.k8s_node }} for over 10 minutes."
            runbook: docs/runbooks.md#csighoststuckattaching

        - alert: CsiGhostStuckDetaching
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="stuck_detaching"})
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A volume does not finish detaching.
            description: "{{ $labels.volume }} has been detaching from {{ $labels.k8s_node }} for over 10 minutes."
            runbook: docs/runbooks.md#csighoststuckdetaching

        - alert: CsiGhostDuplicateSlot
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="duplicate_slot"})
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: One volume is in two slots of a VM.
            description: "{{ $labels.volume }} is in {{ $labels.slot }} and in another slot of VM {{ $labels.vmid }} ({{ $labels.k8s_node }})."
            runbook: docs/runbooks.md#csighostduplicateslot

        - alert: CsiGhostUnresolvedAttachment
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="unresolved_attachment"})
          for: 15m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A VolumeAttachment has lost its PersistentVolume or Node.
            description: "A VolumeAttachment for node {{ $labels.k8s_node }} names an object that is gone, so the driver may never finish it."
            runbook: docs/runbooks.md#csighostunresolvedattachment

        # A restarted exporter may take 10 minutes to reach the VMs that are not nodes.
        - alert: CsiGhostStranded
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="stranded"})
          for: 15m
          keep_firing_for: 15m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A volume is in a VM that is not a node.
            description: "{{ $labels.volume }} is in {{ $labels.slot }} of VM {{ $labels.vmid }} in {{ $labels.pve_cluster }}, which is not a node of this cluster."
            runbook: docs/runbooks.md#csighoststranded

        - alert: CsiGhostUnmappedNode
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="unmapped_node"})
          for: 15m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A node has no verified VM.
            description: "Node {{ $labels.k8s_node }} cannot be tied to exactly one VM, so its ghosts are never detached."
            runbook: docs/runbooks.md#csighostunmappednode

        - alert: CsiGhostLimitExceedsSlots
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="limit_exceeds_slots"})
          for: 15m
          keep_firing_for: 10m
          labels: {severity: info, namespace: csi-ghost}
          annotations:
            summary: A node promises more volumes than its VM has slots.
            description: "The scheduler may place more volumes on VM {{ $labels.vmid }} ({{ $labels.k8s_node }}) than the driver can attach."
            runbook: docs/runbooks.md#csighostlimitexceedsslots

        - alert: CsiGhostStaleFence
          expr: max by (kind, pve_cluster, vmid, k8s_node, slot, volume, pv, claim_namespace, claim) (csi_ghost_finding{kind="stale_fence"})
          for: 15m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: An expired fence is still in place.
            description: "An expired fence keeps a volume from attaching to node {{ $labels.k8s_node }}, and nothing has swept it."
            runbook: docs/runbooks.md#csighoststalefence

    - name: csi-ghost-exporter
      rules:
        - alert: CsiGhostExporterAbsent
          expr: absent(csi_ghost_build_info{component="exporter"})
          for: 5m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: No csi-ghost exporter is being scraped.
            description: "Ghosts, full VMs and findings go unnoticed until an exporter is back."
            runbook: docs/runbooks.md#csighostexporterabsent

        # With one exporter per region, the others hide the loss of one from the alert above.
        - alert: CsiGhostRegionAbsent
          expr: |
            group by (pve_cluster) (last_over_time(csi_ghost_source_up{source="proxmox"}[1d]))
              unless on (pve_cluster) csi_ghost_source_up{source="proxmox"}
              and on () csi_ghost_build_info{component="exporter"}
          for: 5m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A region is no longer watched.
            description: "Region {{ $labels.pve_cluster }} was reported within the last day, but no exporter reports it now."
            runbook: docs/runbooks.md#csighostregionabsent

        - alert: CsiGhostExporterStale
          expr: max(csi_ghost_data_stale) == 1
          for: 5m
          keep_firing_for: 5m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: An exporter has no fresh data.
            description: "An exporter is not finishing its refreshes, and withholds what it last saw."
            runbook: docs/runbooks.md#csighostexporterstale

        # One blind exporter is enough: the others may watch other regions.
        - alert: CsiGhostExporterBlind
          expr: |
            min by (source, pve_cluster) (
              csi_ghost_source_up unless ignoring (source, pve_cluster) csi_ghost_data_stale == 1
            ) == 0
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: An exporter cannot read Proxmox or Kubernetes.
            description: "An exporter cannot read {{ $labels.source }}{{ with $labels.pve_cluster }} in {{ . }}{{ end }}. What depends on it is unknown, not healthy."
            runbook: docs/runbooks.md#csighostexporterblind

        # A whole source that is down raises the alert above, not one of these per VM.
        - alert: CsiGhostVmUnreadable
          expr: |
            max by (pve_cluster, vmid, k8s_node) (csi_ghost_vm_up) == 0
              unless on (pve_cluster) max by (pve_cluster) (csi_ghost_source_up{source="proxmox"}) == 0
              unless on () max(csi_ghost_source_up{source="kubernetes"}) == 0
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A node's VM cannot be read.
            description: "The VM of node {{ $labels.k8s_node }} cannot be read, so its disks are unknown."
            runbook: docs/runbooks.md#csighostvmunreadable

        - alert: CsiGhostQemuUnresponsive
          expr: max by (pve_cluster, vmid, k8s_node) (csi_ghost_vm_qemu_responsive) == 0
          for: 10m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A VM's QEMU monitor does not answer.
            description: "VM {{ $labels.vmid }} ({{ $labels.k8s_node }}) runs, but QEMU does not list its disks. Attaches and detaches there are likely to fail."
            runbook: docs/runbooks.md#csighostqemuunresponsive

    # Drop this group where no remediator runs, as in CronJob mode.
    - name: csi-ghost-remediator
      rules:
        - alert: CsiGhostRemediatorAbsent
          expr: absent(csi_ghost_build_info{component="remediator"})
          for: 5m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: No csi-ghost remediator is being scraped.
            description: "Ghosts may not be getting detached, and failed detaches go unnoticed."
            runbook: docs/runbooks.md#csighostremediatorabsent

        - alert: CsiGhostRemediatorStale
          expr: time() - min(csi_ghost_remediator_last_pass_timestamp_seconds) > 600
          for: 5m
          keep_firing_for: 5m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A remediator has stopped working.
            description: "A remediator answers scrapes, but has not finished a pass for over 10 minutes."
            runbook: docs/runbooks.md#csighostremediatorstale

        - alert: CsiGhostRemediatorBlind
          expr: min by (source, pve_cluster) (csi_ghost_remediator_source_up) == 0
          for: 5m
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A remediator cannot read Proxmox, Kubernetes or its ledger.
            description: "A remediator cannot read {{ $labels.source }}{{ with $labels.pve_cluster }} in {{ . }}{{ end }}, and holds every ghost that depends on it."
            runbook: docs/runbooks.md#csighostremediatorblind

        # increase() misses an attempt made before a new process's first scrape, so any count in a
        # young process is taken as recent.
        - alert: CsiGhostDetachFailed
          expr: |
            group(
              increase(csi_ghost_detaches_total{outcome="failed"}[30m]) > 0
              or csi_ghost_detaches_total{outcome="failed"} > 0
                and ignoring (outcome) time() - process_start_time_seconds < 30 * 60
            )
          keep_firing_for: 10m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: Proxmox could not unplug a ghost.
            description: "A detach failed recently. Its slot may be left pending deletion, which the driver takes for free."
            runbook: docs/runbooks.md#csighostdetachfailed

        - alert: CsiGhostDetachUnknown
          expr: |
            group(
              increase(csi_ghost_detaches_total{outcome="unknown"}[30m]) > 0
              or csi_ghost_detaches_total{outcome="unknown"} > 0
                and ignoring (outcome) time() - process_start_time_seconds < 30 * 60
            )
          keep_firing_for: 10m
          labels: {severity: critical, namespace: csi-ghost}
          annotations:
            summary: The outcome of a detach is unknown.
            description: "Proxmox did not answer a detach, which may still land. Leave its fence in place until it expires."
            runbook: docs/runbooks.md#csighostdetachunknown

        # No reason label, so that a change of reason does not restart the hour. The range bridges a
        # restart; `for` is longer by as much, so that a shorter hold never fires.
        - alert: CsiGhostHeldTooLong
          expr: max(max_over_time(csi_ghost_held_disks{reason!~"dry_run|paused|ignored"}[5m])) > 0
          for: 1h5m
          keep_firing_for: 5m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: A ghost has been held for over an hour.
            description: "The remediator has held ghosts for over an hour. `ghostctl status` shows each with its reason."
            runbook: docs/runbooks.md#csighostheldtoolong

        # `for` outlasts the range, so one stray request never fires. Alertmanager keeps retrying.
        - alert: CsiGhostWebhookFailing
          expr: group by (code) (increase(csi_ghost_webhook_requests_total{code=~"[45].."}[10m]) > 0)
          for: 15m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: The remediator keeps refusing webhook calls.
            description: "The webhook keeps answering {{ $labels.code }}, so alerts are not becoming requests."
            runbook: docs/runbooks.md#csighostwebhookfailing

        - alert: CsiGhostAlertsNotDelivered
          expr: |
            count(ALERTS{alertname="CsiGhostDisk", alertstate="firing"})
              and on () max(csi_ghost_requests) == 0
          for: 15m
          keep_firing_for: 5m
          labels: {severity: warning, namespace: csi-ghost}
          annotations:
            summary: CsiGhostDisk does not reach the remediator.
            description: "CsiGhostDisk is firing, but the remediator has no open request. Check the route and the silences."
            runbook: docs/runbooks.md#csighostalertsnotdelivered
