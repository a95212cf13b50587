{{- $check := include "csi-ghost.attachCheck" . | fromJson }}
{{- if and $check.enabled $check.certManager }}
{{- $this := dict "root" . "component" "remediator" }}
{{- if not $check.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $check.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $check.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
spec:
  secretName: {{ $check.secret }}
  dnsNames: [{{ include "csi-ghost.host" $this }}]
  {{- with $check.issuerRef }}
  issuerRef:
    {{- toYaml . | nindent 4 }}
  {{- else }}
  issuerRef: {kind: Issuer, name: {{ $check.name }}}
  commonName: {{ $check.name }}
  # Ten years, since a renewal leaves the pods untrusted until they have loaded it.
  duration: 87600h0m0s
  {{- end }}
{{- end }}
