global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - /etc/prometheus/csi-ghost.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: csi-ghost-exporter
    static_configs:
      - targets: ["csi-ghost-exporter:19621"]
  - job_name: csi-ghost-remediator
    static_configs:
      - targets: ["csi-ghost-remediator:19622"]
