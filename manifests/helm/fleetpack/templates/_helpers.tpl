{{- define "fleetpack.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{- define "fleetpack.fullname" -}}
{{ .Values.fullnameOverride | default (include "fleetpack.name" .) }}
{{- end }}

{{- define "fleetpack.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "fleetpack.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "fleetpack.fullname" .) }}
{{- end }}

{{/* Names the role of (list $ PURPOSE). Instances in different namespaces share no role. */}}
{{- define "fleetpack.roleName" -}}
{{- $namespace := include "fleetpack.namespace" (first .) -}}
{{ include "fleetpack.fullname" (first .) }}-{{ last . }}{{ if ne $namespace "fleetpack" }}-{{ $namespace }}{{ end }}
{{- end }}

{{/* The steps and the powers that the job is granted, with spaces between them. */}}
{{- define "fleetpack.grants" -}}
observe
{{- if ne .Values.step "observe" }} apply{{ end }}
{{- if eq .Values.step "evict" }} evict{{ range .Values.allow }} {{ . }}{{ end }}{{ end }}
{{- end }}

{{/*
The metadata of an object. It takes a dict of `root`, and optionally `name`, `namespace`, `labels`
and `annotations`. `clusterWide` leaves the namespace out.
*/}}
{{- define "fleetpack.metadata" -}}
{{- $root := .root -}}
{{- $labels := dict
  "app.kubernetes.io/name" (include "fleetpack.name" $root)
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/managed-by" $root.Release.Service
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
metadata:
  name: {{ .name | default (include "fleetpack.fullname" $root) | quote }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default (include "fleetpack.namespace" $root) | quote }}
  {{- end }}
  labels: {{- merge (dict) (.labels | default dict) $labels $root.Values.commonLabels | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "fleetpack.selectorLabels" -}}
app.kubernetes.io/name: {{ include "fleetpack.name" . | quote }}
app.kubernetes.io/component: {{ lower .Values.kind }}
{{- end }}

{{/*
A role and its binding. It takes what fleetpack.metadata takes, `rules`, and optionally the
`account` to bind in place of the job's.
*/}}
{{- define "fleetpack.boundRole" -}}
{{- $kind := .clusterWide | default false | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "fleetpack.metadata" . }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "fleetpack.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .account | default (include "fleetpack.serviceAccount" .root) | quote }}
    namespace: {{ include "fleetpack.namespace" .root | quote }}
{{- end }}
