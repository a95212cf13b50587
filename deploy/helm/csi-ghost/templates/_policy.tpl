{{/*
A binding, and its policy up to the validations. Fields that the API server would default are
written out, or Argo CD would see them as drift.
*/}}
{{- define "csi-ghost.policy" -}}
{{- $this := dict "root" .root "component" "remediator" -}}
{{- $account := include "csi-ghost.name" $this -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $account }}{{ .suffix }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
spec:
  policyName: {{ $account }}{{ .suffix }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $account }}{{ .suffix }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [storage.k8s.io]
        apiVersions: [v1]
        resources: [{{ .resource }}]
        operations: [CREATE, UPDATE, DELETE]
        scope: "*"
  matchConditions:
    - name: remediator
      expression: request.userInfo.username == "system:serviceaccount:{{ .root.Release.Namespace }}:{{ $account }}"
{{- end }}

{{/*
Takes (list $ "1.30"), and is not empty on an older Kubernetes. With no cluster to ask, Helm makes
a version up, and the guess of 3.14 or older is too low. Only a cluster tells Helm of kinds.
*/}}
{{- define "csi-ghost.isKubernetesBefore" -}}
{{- $known := (first .).Capabilities -}}
{{- $isOffline := not ($known.APIVersions.Has "apps/v1/Deployment") -}}
{{- $isOldHelm := semverCompare "<3.15.0-0" $known.HelmVersion.Version -}}
{{- if and (semverCompare (printf "<%s.0-0" (last .)) $known.KubeVersion.Version) (not (and $isOffline $isOldHelm)) }}true{{ end -}}
{{- end }}
