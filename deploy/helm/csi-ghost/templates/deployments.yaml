{{- range include "csi-ghost.services" . | fromJsonArray }}
{{- $this := dict "root" $ "component" . }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "csi-ghost.metadata" $this | nindent 2 }}
spec:
  replicas: {{ (get $.Values .).replicas }}
  {{- if eq . "remediator" }}
  # Old pods go at once. If they waited for a new one that never gets ready, a live remediator
  # would outlast an upgrade to dry run.
  strategy:
    rollingUpdate: {maxUnavailable: 100%, maxSurge: 0}
  {{- end }}
  selector:
    matchLabels:
      {{- include "csi-ghost.selector" $this | nindent 6 }}
  template:
    {{- include "csi-ghost.pod" $this | nindent 4 }}
{{- end }}
