{{/* A Job that runs `fleetpack COMMAND`. It takes a dict of root, command, account and events. */}}
{{- define "fleetpack.hook" }}
{{- $root := .root }}
{{- $labels := dict "app.kubernetes.io/name" (include "fleetpack.name" $root) "app.kubernetes.io/component" .command }}
---
apiVersion: batch/v1
kind: Job
{{ include "fleetpack.metadata" (dict
  "root" $root
  "name" (printf "%s-%s" (include "fleetpack.fullname" $root) .command)
  "annotations" (dict "helm.sh/hook" .events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded")) }}
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{- merge $labels $root.Values.podLabels $root.Values.commonLabels | toYaml | nindent 8 }}
      {{- with $root.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote .account }}
      restartPolicy: Never
      {{- include "fleetpack.podSettings" $root | nindent 6 }}
      containers:
        - {{ include "fleetpack.containerSettings" $root | indent 10 | trim }}
          args: [{{ .command }}]
          env:
            - {name: FLEETPACK_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
{{- end }}

{{- /*
Before the job loses a right that it needs to undo a drain, `cleanup` undoes the drain with that
right. Only a live cluster can tell whether an upgrade takes a right away.
*/}}
{{- $grants := include "fleetpack.grants" . | splitList " " }}
{{- $events := has "evict" $grants | ternary (list "pre-delete") list }}
{{- range list "evict" "steer" "surge" }}
  {{- if and $.Values.rbac.create $.Release.IsUpgrade (not (has . $grants)) }}
    {{- if lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" (include "fleetpack.roleName" (list $ .)) }}
      {{- $events = append $events "pre-upgrade" | uniq }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $events }}
  {{- include "fleetpack.hook" (dict "root" $ "command" "cleanup" "account" (include "fleetpack.serviceAccount" .) "events" (join "," $events)) }}
{{- end }}

{{- /*
Once the job is gone, `forget` deletes the ConfigMaps and the Lease that the job wrote. The pause
that `cleanup` leaves is among them, and must hold until then. A job that only observed wrote none.
*/}}
{{- $hasWritten := has "apply" $grants }}
{{- if and (not $hasWritten) .Release.IsUpgrade }}
  {{- $hasWritten = lookup "coordination.k8s.io/v1" "Lease" (include "fleetpack.namespace" .) "fleetpack" }}
{{- end }}
{{- if and .Values.rbac.create $hasWritten }}
{{- $name := printf "%s-forget" (include "fleetpack.fullname" .) }}
{{- $first := dict "helm.sh/hook" "post-delete" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "fleetpack.metadata" (dict "root" $ "name" $name "annotations" $first) }}
{{- $rules := (.Files.Get "files/roles.yaml" | fromYaml).forget.Role }}
{{- include "fleetpack.boundRole" (dict "root" $ "name" $name "account" $name "annotations" $first "rules" $rules) }}
{{- include "fleetpack.hook" (dict "root" $ "command" "forget" "account" $name "events" "post-delete") }}
{{- end }}
