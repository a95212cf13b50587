{{- range include "csi-ghost.components" . | fromJsonArray }}
{{- $this := dict "root" $ "component" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "csi-ghost.metadata" $this | nindent 2 }}
data:
  settings.yaml: |
    {{- include "csi-ghost.settings" $this | nindent 4 }}
{{- end }}
