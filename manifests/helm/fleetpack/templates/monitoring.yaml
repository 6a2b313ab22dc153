{{/* A PodMonitor or a ServiceMonitor. It takes a dict of root, kind, endpointsField and values. */}}
{{- define "fleetpack.monitor" }}
{{- $endpoint := omit .values "enabled" "namespace" "additionalLabels" | merge (dict "port" "metrics" "path" "/metrics") }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ .kind }}
{{ include "fleetpack.metadata" (dict "root" .root "namespace" .values.namespace "labels" .values.additionalLabels) }}
spec:
  namespaceSelector:
    matchNames: [{{ include "fleetpack.namespace" .root | quote }}]
  selector:
    matchLabels: {{- include "fleetpack.selectorLabels" .root | nindent 6 }}
  {{ .endpointsField }}: {{- list $endpoint | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.podMonitor.enabled }}
  {{- include "fleetpack.monitor" (dict "root" $ "kind" "PodMonitor" "endpointsField" "podMetricsEndpoints" "values" .Values.podMonitor) }}
{{- end }}

{{- if .Values.serviceMonitor.enabled }}
  {{- include "fleetpack.monitor" (dict "root" $ "kind" "ServiceMonitor" "endpointsField" "endpoints" "values" .Values.serviceMonitor) }}
{{- $selector := include "fleetpack.selectorLabels" . | fromYaml }}
---
apiVersion: v1
kind: Service
{{ include "fleetpack.metadata" (dict "root" $ "labels" $selector) }}
spec:
  clusterIP: None
  selector: {{- toYaml $selector | nindent 4 }}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
{{- end }}

{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $cronJob := printf "cronjob=%q" (include "fleetpack.fullname" $) }}
{{- $alerts := $.Files.Get "files/alerts.yaml" | replace `cronjob="fleetpack"` $cronJob | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "fleetpack.metadata" (dict "root" $ "namespace" .namespace "labels" .additionalLabels) }}
spec:
  groups:
    {{- range $alerts.groups }}
    {{- if eq (eq .name "fleetpack-cronjob") (eq $.Values.kind "CronJob") }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}

{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
{{- $name := printf "%s-dashboard" (include "fleetpack.fullname" $) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "fleetpack.metadata" (dict "root" $ "name" $name "namespace" .namespace "labels" (dict .sidecarLabel (toString .sidecarLabelValue))) }}
data:
  fleetpack.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
