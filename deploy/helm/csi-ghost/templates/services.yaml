{{- range include "csi-ghost.services" . | fromJsonArray }}
{{- $this := dict "root" $ "component" . }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "csi-ghost.metadata" $this | nindent 2 }}
spec:
  {{- if eq . "exporter" }}
  # Unready means that a source cannot be read, which is when the status page matters most.
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "csi-ghost.selector" $this | nindent 4 }}
  ports:
    - name: web
      port: {{ include "csi-ghost.port" $this }}
      targetPort: web
      appProtocol: {{ include "csi-ghost.scheme" $this }}
    {{- if include "csi-ghost.checksAttaches" $this }}
    - name: attach
      port: {{ (include "csi-ghost.attachCheck" $ | fromJson).port }}
      targetPort: attach
      appProtocol: https
    {{- end }}
{{- end }}
