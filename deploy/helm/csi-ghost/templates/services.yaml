{{- range include "csi-ghost.services" . | fromJsonArray }}
{{- $this := dict "root" $ "component" . }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "csi-ghost.metadata" $this | nindent 2 }}
spec:
  # Unready means that some source cannot be read. The status page matters most just then, and
  # alerts about the other regions must still arrive.
  publishNotReadyAddresses: true
  selector:
    {{- include "csi-ghost.selector" $this | nindent 4 }}
  ports:
    - name: web
      port: {{ include "csi-ghost.port" $this }}
      targetPort: web
      appProtocol: {{ include "csi-ghost.scheme" $this }}
{{- end }}
