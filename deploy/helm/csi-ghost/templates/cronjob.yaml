{{- if and .Values.remediator.enabled (eq .Values.remediator.mode "cronjob") }}
{{- $this := dict "root" . "component" "remediator" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "csi-ghost.metadata" $this | nindent 2 }}
spec:
  schedule: {{ .Values.remediator.cronJob.schedule | quote }}
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      # The next run is the retry.
      backoffLimit: 0
      activeDeadlineSeconds: {{ int .Values.remediator.cronJob.activeDeadlineSeconds }}
      template:
        {{- include "csi-ghost.pod" $this | nindent 8 }}
{{- end }}
