{{- $account := include "fleetpack.serviceAccount" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "fleetpack.metadata" (dict "root" $ "name" $account "annotations" .Values.serviceAccount.annotations) }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $roles := .Files.Get "files/roles.yaml" | fromYaml }}
{{- range $grant := include "fleetpack.grants" . | splitList " " }}
  {{- range $kind, $rules := get $roles $grant }}
    {{- $name := include "fleetpack.roleName" (list $ $grant) }}
    {{- include "fleetpack.boundRole" (dict "root" $ "name" $name "clusterWide" (eq $kind "ClusterRole") "rules" $rules) }}
  {{- end }}
{{- end }}

{{- $secrets := dict }}
{{- range .Values.paletteSecrets }}
  {{- $_ := set $secrets (dir .) (append (get $secrets (dir .) | default list) (base .)) }}
{{- end }}
{{- range $namespace, $names := $secrets }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (sortAlpha $names) "verbs" (list "get") }}
  {{- $name := include "fleetpack.roleName" (list $ "palette") }}
  {{- include "fleetpack.boundRole" (dict "root" $ "name" $name "namespace" $namespace "rules" (list $rule)) }}
{{- end }}

{{- if and (eq .Values.step "evict") .Values.allow }}
{{- $user := printf "system:serviceaccount:%s:%s" (include "fleetpack.namespace" .) $account }}
{{- range $purpose, $spec := .Files.Get "files/policies.yaml" | replace "JOB_USER" $user | fromYaml }}
{{- $name := include "fleetpack.roleName" (list $ $purpose) }}
{{- $metadata := include "fleetpack.metadata" (dict "root" $ "name" $name "clusterWide" true) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec: {{- toYaml $spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
