{{/* Refuses values that are wrong only together, or for a reason that a schema's error wouldn't give. */}}
{{- if regexMatch "^(https?://[^/]*@|[a-z]+://[^/]*:[^/]*@)" .Values.repo }}
  {{- fail "repo holds credentials: put them in the Secret that existingSecret names" }}
{{- end }}
{{- if contains "PRIVATE KEY" .Values.caCertificates }}
  {{- fail "caCertificates holds a private key: give only the certificates" }}
{{- end }}
{{- $unencrypted := and (hasPrefix "http://" .Values.repo) (not (regexMatch "^http://(localhost|127[.0-9]+)[:/]" .Values.repo)) }}
{{- if and $unencrypted .Values.existingSecret (not (contains "FLEETPACK_ALLOW_HTTP" (toJson .Values.extraEnv))) }}
  {{- fail "the Git token would travel unencrypted: use https, or name the host in FLEETPACK_ALLOW_HTTP under extraEnv" }}
{{- end }}
{{- if and (eq .Values.kind "Deployment") (not .Values.repo) }}
  {{- fail "kind: Deployment needs repo" }}
{{- end }}
{{- range list "podMonitor" "serviceMonitor" "podDisruptionBudget" }}
  {{- if and (get $.Values .).enabled (ne $.Values.kind "Deployment") }}
    {{- fail (printf "%s needs kind: Deployment" .) }}
  {{- end }}
{{- end }}
{{- range list "--prune" "--force-conflicts" "--pull-requests" }}
  {{- if and $.Values.fromCluster (has . $.Values.extraArgs) }}
    {{- fail (printf "fromCluster reads no manifests, so drop %s from extraArgs" .) }}
  {{- end }}
{{- end }}
