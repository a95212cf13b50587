{{- if and (include "csi-ghost.hasWebhook" .) (not .Values.remediator.webhookToken.existingSecret) }}
{{- $name := include "csi-ghost.webhookSecret" . }}
{{- $key := .Values.remediator.webhookToken.key }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name | dig "data" $key "" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csi-ghost.labels" (dict "root" . "component" "remediator") | nindent 4 }}
data:
  {{ quote $key }}: {{ $installed | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
