# The remediator's route of alertmanager.yml, for the Prometheus Operator.
#
# The operator shows this route only alerts whose `namespace` label equals metadata.namespace.
# The rules set that label to csi-ghost: if you move one, change the other.
#
# The operator puts this route first, and an alert that matches a child route no longer falls
# back to the root's receiver. Give people a child route in the main configuration.
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: csi-ghost
  namespace: csi-ghost
spec:
  route:
    receiver: csi-ghost-remediator
    matchers:
      - name: alertname
        matchType: "="
        value: CsiGhostDisk
    groupBy: [alertname]
    groupWait: 10s
    groupInterval: 1m
    repeatInterval: 5m
    continue: true
  receivers:
    - name: csi-ghost-remediator
      webhookConfigs:
        - url: http://csi-ghost-remediator.csi-ghost.svc:19622/webhook
          sendResolved: true
          maxAlerts: 1000
          httpConfig:
            authorization:
              type: Bearer
              credentials:
                name: csi-ghost-webhook-token
                key: token
  inhibitRules:
    - sourceMatch:
        - name: alertname
          matchType: "="
          value: CsiGhostVmDisksCritical
      targetMatch:
        - name: alertname
          matchType: "="
          value: CsiGhostVmDisksHigh
      equal: [pve_cluster, vmid]
