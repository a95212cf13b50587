{{- if and .Values.remediator.enabled .Values.admissionPolicy.enabled }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "the admission policy needs Kubernetes 1.30: set admissionPolicy.enabled=false to do without it" }}
{{- end }}
{{- $this := dict "root" . "component" "remediator" }}
{{- $name := include "csi-ghost.name" $this }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [storage.k8s.io]
        apiVersions: ["*"]
        resources: [volumeattachments, volumeattachments/status]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: remediator
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
    # `object` is null on a delete, `oldObject` on a create.
    - expression: >-
        (object == null || object.spec.attacher == "fence.csi-ghost") &&
        (oldObject == null || oldObject.spec.attacher == "fence.csi-ghost")
      message: csi-ghost may write only VolumeAttachments whose attacher is fence.csi-ghost
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "csi-ghost.labels" $this | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
