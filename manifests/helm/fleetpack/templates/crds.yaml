{{- if .Values.crds.enabled }}
{{- range $kind, $wanted := .Values.crds.kinds }}
{{- if $wanted }}
---
{{ $.Files.Get (printf "files/crds/%s.yaml" $kind) }}
{{- end }}
{{- end }}
{{- end }}
