{{- if eq .Values.kind "CronJob" }}
{{- /* The budget bounds only the drains. Reading, applying and publishing get ten minutes more. */}}
{{- $deadline := 600 }}
{{- range regexFindAll "[0-9]+[hms]" .Values.passBudget -1 }}
  {{- $unit := get (dict "h" 3600 "m" 60 "s" 1) (trunc -1 .) }}
  {{- $deadline = add $deadline (mul $unit (regexFind "[0-9]+" . | atoi)) }}
{{- end }}
apiVersion: batch/v1
kind: CronJob
{{ include "fleetpack.metadata" (dict "root" $) }}
spec:
  schedule: {{ quote .Values.schedule }}
  suspend: {{ or .Values.suspend (not .Values.repo) }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ $deadline }}
      # The next run is the retry.
      backoffLimit: 0
      template: {{- include "fleetpack.jobPod" . | nindent 8 }}
{{- else }}
apiVersion: apps/v1
kind: Deployment
{{ include "fleetpack.metadata" (dict "root" $) }}
spec:
  replicas: {{ .Values.suspend | ternary 0 .Values.replicaCount }}
  selector:
    matchLabels: {{- include "fleetpack.selectorLabels" . | nindent 6 }}
  template: {{- include "fleetpack.jobPod" . | nindent 4 }}
{{- end }}
{{- with include "fleetpack.files" . }}
---
apiVersion: v1
kind: ConfigMap
{{ include "fleetpack.metadata" (dict "root" $ "name" (printf "%s-files" (include "fleetpack.fullname" $))) }}
data: {{- trim . | nindent 2 }}
{{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "fleetpack.metadata" (dict "root" $) }}
spec:
  {{- if hasKey .Values.podDisruptionBudget "minAvailable" }}
  minAvailable: {{ toJson .Values.podDisruptionBudget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  {{- end }}
  selector:
    matchLabels: {{- include "fleetpack.selectorLabels" . | nindent 6 }}
{{- end }}
