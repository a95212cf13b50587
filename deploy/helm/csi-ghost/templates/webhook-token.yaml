{{- $name := printf "%s-webhook-token" (include "csi-ghost.fullname" .) }}
{{- if and (include "csi-ghost.hasWebhook" .) (eq $name (include "csi-ghost.webhookSecret" .)) }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace $name }}
{{- /* If existingSecret names the Secret that this release made, keep it, or Helm would delete it. */}}
{{- $isOurs := eq .Release.Name (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $secret) }}
{{- if or $isOurs (not .Values.remediator.webhookToken.existingSecret) }}
{{- $key := .Values.remediator.webhookToken.key }}
{{- $installed := dig "data" $key "" $secret }}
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
{{- end }}
