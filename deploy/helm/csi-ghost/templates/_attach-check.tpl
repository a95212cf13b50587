{{/*
The `attachCheck` values, as JSON. The defaults are repeated here, because `helm upgrade
--reuse-values` from an older chart brings none of them.
*/}}
{{- define "csi-ghost.attachCheck" -}}
{{- $given := .Values.attachCheck | default dict -}}
{{- $name := printf "%s-attach-check" (include "csi-ghost.fullname" .) -}}
{{- $existing := dig "tls" "existingSecret" "" $given -}}
{{- $certManager := dig "tls" "certManager" "enabled" false $given -}}
{{- if and $existing $certManager -}}
{{- fail "attachCheck.tls: set existingSecret or certManager.enabled, not both" -}}
{{- end -}}
{{- dict
  "enabled" (and (dig "enabled" true $given) (include "csi-ghost.hasWebhook" . | empty | not))
  "name" $name
  "port" 19623
  "from" (dig "from" list $given)
  "existingSecret" $existing
  "caBundle" (empty $existing | ternary "" (dig "tls" "caBundle" "" $given))
  "certManager" $certManager
  "issuerRef" (dig "tls" "certManager" "issuerRef" dict $given)
  "secret" ($existing | default (ternary (print $name "-issued") $name $certManager))
  | toJson -}}
{{- end }}

{{/* Not empty when this component serves the check. */}}
{{- define "csi-ghost.checksAttaches" -}}
{{- if and (eq .component "remediator") (include "csi-ghost.attachCheck" .root | fromJson).enabled }}true{{ end -}}
{{- end }}

{{/*
What the two webhook entries share. Fields that the API server would default are written out, or
Argo CD would see them as drift.
*/}}
{{- define "csi-ghost.attachEntry" -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
# The check takes up to 3 s to judge, and 1.5 s to annotate.
timeoutSeconds: 6
matchPolicy: Equivalent
namespaceSelector: {}
objectSelector: {}
clientConfig:
  service:
    name: {{ include "csi-ghost.name" (dict "root" .root "component" "remediator") }}
    namespace: {{ .root.Release.Namespace | quote }}
    port: {{ (include "csi-ghost.attachCheck" .root | fromJson).port }}
    path: /attach
  {{- with .caBundle }}
  caBundle: {{ quote . }}
  {{- end }}
rules:
  - apiGroups: [storage.k8s.io]
    apiVersions: [v1]
    resources: [volumeattachments/status]
    operations: [UPDATE]
    scope: "*"
{{- end }}
