{{- /*
RBAC grants a verb on a whole resource. These policies narrow it to the remediator's own writes.
They do not depend on the actions, so that they are in force before an upgrade grants a right.
*/}}
{{- if and .Values.remediator.enabled .Values.admissionPolicy.enabled }}
{{- if include "csi-ghost.isKubernetesBefore" (list . "1.30") }}
{{- fail "the admission policy needs Kubernetes 1.30: set admissionPolicy.enabled=false to do without it" }}
{{- end }}
{{- $driver := quote "csi.proxmox.sinextra.dev" }}
{{- $refused := quote "attach.csi-ghost/refused" }}
{{- $original := quote "limit.csi-ghost/original-count" }}
{{- $ours := printf "[%s, %q]" $original "limit.csi-ghost/lowered-count" }}

{{ include "csi-ghost.policy" (dict "root" . "suffix" "" "resource" "volumeattachments") }}
  variables:
    {{- range $age, $object := dict "new" "object" "old" "oldObject" }}
    - name: {{ $age }}Annotations
      expression: {{ $object }}.metadata.?annotations.orValue({})
    {{- end }}
  validations:
    # `object` is null on a delete, `oldObject` on a create. The API server itself keeps an update
    # off the status.
    - expression: >-
        (object == null || object.spec.attacher == "fence.csi-ghost") &&
        (oldObject == null || oldObject.spec.attacher == "fence.csi-ghost") ||
        request.operation == "UPDATE" &&
        oldObject.spec.attacher == {{ $driver }} &&
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.oldAnnotations.all(key, key == {{ $refused }} || key in variables.newAnnotations) &&
        variables.newAnnotations.all(key, key == {{ $refused }} ||
          variables.oldAnnotations[?key] == variables.newAnnotations[?key])
      message: >-
        csi-ghost may write only VolumeAttachments whose attacher is fence.csi-ghost, and the
        annotation attach.csi-ghost/refused of the driver's
      reason: Forbidden

{{ include "csi-ghost.policy" (dict "root" . "suffix" "-reattach" "resource" "volumeattachments/status") }}
  validations:
    # The API server itself keeps a write to the status off the spec and the metadata.
    - expression: >-
        oldObject.spec.attacher == {{ $driver }} &&
        oldObject.status.attached &&
        !has(object.status.attachmentMetadata) &&
        object.status.?attachError == oldObject.status.?attachError &&
        object.status.?detachError == oldObject.status.?detachError
      message: >-
        csi-ghost may only remove the attachmentMetadata of the driver's attached volume, and with
        that mark it not attached
      reason: Forbidden

{{ include "csi-ghost.policy" (dict "root" . "suffix" "-limit" "resource" "csinodes") }}
  variables:
    {{- range $age, $object := dict "new" "object" "old" "oldObject" }}
    - name: {{ $age }}Annotations
      expression: {{ $object }}.metadata.?annotations.orValue({})
    - name: {{ $age }}Drivers
      expression: >-
        has({{ $object }}.spec.drivers) && dyn({{ $object }}.spec.drivers) != null ? {{ $object }}.spec.drivers : []
    - name: {{ $age }}Count
      expression: >-
        variables.{{ $age }}Drivers.filter(d, d.name == {{ $driver }})[?0].?allocatable.?count.orValue(-1)
    {{- end }}
  validations:
    - expression: >-
        request.operation == "UPDATE" &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.oldAnnotations.all(key, key in {{ $ours }} || key in variables.newAnnotations) &&
        variables.newAnnotations.all(key, key in {{ $ours }} ||
          variables.oldAnnotations[?key] == variables.newAnnotations[?key]) &&
        variables.newDrivers.map(d, d.name) == variables.oldDrivers.map(d, d.name) &&
        variables.newDrivers.all(d, variables.oldDrivers.exists(was, d == was ||
          d.name == {{ $driver }} && d.name == was.name &&
          d.nodeID == was.nodeID && d.?topologyKeys == was.?topologyKeys &&
          variables.oldCount >= 0 && variables.newCount >= 0))
      message: csi-ghost may change only the driver's count in a CSINode, and its own annotations
      reason: Forbidden
    # In order: a limit is set or moved; or it is taken back, unless the driver has reset the count.
    - expression: >-
        {{ $original }} in variables.newAnnotations
        ? variables.newAnnotations[{{ $original }}] ==
            variables.oldAnnotations[?{{ $original }}].orValue(string(variables.oldCount)) &&
          variables.newCount >= 0 &&
          variables.newCount <= int(variables.newAnnotations[{{ $original }}])
        : {{ $original }} in variables.oldAnnotations &&
          (variables.newCount == variables.oldCount ||
           string(variables.newCount) == variables.oldAnnotations[{{ $original }}])
      message: csi-ghost must keep a CSINode's original count in its annotation, and never go above it
      reason: Forbidden
{{- end }}
