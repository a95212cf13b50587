apiVersion: 1
providers:
  - name: csi-ghost
    folder: csi-ghost
    type: file
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards
