{{- /* One file holds the Secret and the webhooks, so that both get the same new certificate. */}}
{{- $check := include "csi-ghost.attachCheck" . | fromJson }}
{{- if $check.enabled }}
{{- /* An older API server would drop the matchConditions, and fail every driver's attach while we are down. */}}
{{- if include "csi-ghost.isKubernetesBefore" (list . "1.28") }}
{{- fail "the attach check needs Kubernetes 1.28: set attachCheck.enabled=false to do without it" }}
{{- end }}
{{- $this := dict "root" . "component" "remediator" }}
{{- $caBundle := $check.caBundle | b64enc }}

{{- if not $check.certManager }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $check.secret }}
{{- $data := $installed.data | default dict }}
{{- /* If existingSecret names the Secret that this release made, keep it, or Helm would delete it. */}}
{{- $isOurs := eq .Release.Name (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $installed) }}
{{- if or (not $check.existingSecret) (and $isOurs (eq $check.secret $check.name)) }}
{{- if not (and (get $data "tls.crt") (get $data "tls.key") (get $data "ca.crt")) }}
{{- /* It vouches for itself. The address is that of a port-forward. */}}
{{- $made := genSelfSignedCert $check.name (list "127.0.0.1") (list (include "csi-ghost.host" $this)) 3650 }}
{{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) "ca.crt" (b64enc $made.Cert) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $check.secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- pick $data "tls.crt" "tls.key" "ca.crt" | toYaml | nindent 2 }}
{{- end }}
{{- $missing := printf "set attachCheck.tls.caBundle: Helm cannot read ca.crt from the Secret %s" $check.secret }}
{{- $caBundle = $caBundle | default (get $data "ca.crt") | required $missing }}
{{- end }}

{{- /* A condition that cannot be evaluated counts as a failure, so none may name an absent field. */}}
{{- $isAttach := `oldObject.spec.attacher == "csi.proxmox.sinextra.dev" && !oldObject.status.attached && object.status.attached` }}
{{- $notes := "oldObject.metadata.annotations" }}
{{- $isAllowed := printf `has(%[1]s) && %[2]q in %[1]s && %[1]s[%[2]q] == "true"` $notes "attach.csi-ghost/allow" }}
{{- $wasRefused := printf `has(%[1]s) && %[2]q in %[1]s` $notes "attach.csi-ghost/refused" }}
{{- $entry := include "csi-ghost.attachEntry" (dict "root" . "caBundle" $caBundle) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $check.name }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
  {{- if $check.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $check.name }}
  {{- end }}
webhooks:
  # Our outage must not stop every pod.
  - name: new.attach.csi-ghost
    failurePolicy: Ignore
    {{- $entry | nindent 4 }}
    matchConditions:
      - name: new-attach
        expression: >-
          {{ $isAttach }} &&
          !({{ $isAllowed }}) &&
          !({{ $wasRefused }})
  # A refusal stands while we are down. `ghostctl doctor` sends its probe here, to hear any error.
  - name: refused.attach.csi-ghost
    failurePolicy: Fail
    {{- $entry | nindent 4 }}
      - apiGroups: [storage.k8s.io]
        apiVersions: [v1]
        resources: [volumeattachments]
        operations: [CREATE]
        scope: "*"
    matchConditions:
      - name: refused-attach-or-probe
        expression: >-
          request.operation == "CREATE"
          ? has(object.metadata.name) && object.metadata.name == "csi-ghost-probe" && request.dryRun
          : {{ $isAttach }} &&
          !({{ $isAllowed }}) &&
          {{ $wasRefused }}
{{- end }}
