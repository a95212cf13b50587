{{- if .Values.monitoring.prometheusRule.enabled }}
{{- $thresholds := .Values.monitoring.prometheusRule.diskThresholds }}
{{- if gt (int $thresholds.warning) (int $thresholds.critical) }}
{{- fail "monitoring.prometheusRule.diskThresholds: warning is above critical" }}
{{- end }}

{{- /* A service that is not installed must not be reported absent. */}}
{{- $unwanted := list }}
{{- if not (include "csi-ghost.hasWebhook" .) }}{{ $unwanted = append $unwanted "csi-ghost-remediator" }}{{ end }}
{{- if not .Values.exporter.enabled }}{{ $unwanted = append $unwanted "csi-ghost-exporter" }}{{ end }}

{{- $groups := list }}
{{- range (.Files.Get "files/rules.yml" | fromYaml).groups }}
  {{- range $rule := .rules }}
    {{- if $rule.alert }}
      {{- /* The AlertmanagerConfig sees only alerts that carry its own namespace. */}}
      {{- $_ := set $rule.labels "namespace" $.Release.Namespace }}
    {{- end }}
    {{- range $level, $disks := $thresholds }}
      {{- if eq (get $rule "record") (printf "csi_ghost:vm_disks:%s_threshold" $level) }}
        {{- $_ := set $rule "expr" (printf "vector(%d)" (int $disks)) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if not (has .name $unwanted) }}{{ $groups = append $groups . }}{{ end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "csi-ghost.monitoringMetadata" . | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
