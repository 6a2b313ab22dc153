{{/* The parts of a pod's spec that the job and the hooks share. */}}
{{- define "fleetpack.podSettings" -}}
# A Service could otherwise set FLEETPACK_ variables.
enableServiceLinks: false
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
affinity:
  {{- if .Values.affinity }}
  {{- toYaml .Values.affinity | nindent 2 }}
  {{- else }}
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions: [{key: nvidia.com/gpu.present, operator: DoesNotExist}]
  {{- end }}
{{- end }}

{{/* A value as text. A values file gives numbers as floats, and 20260101 would print as 2.0260101e+07. */}}
{{- define "fleetpack.text" -}}
{{ if kindIs "float64" . }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end }}

{{/* The parts of a container that the job and the hooks share. */}}
{{- define "fleetpack.containerSettings" -}}
{{- $image := .Values.image -}}
name: fleetpack
image: "{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion | include "fleetpack.text" }}{{ with $image.digest }}@{{ . }}{{ end }}"
{{- with $image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* The user's files, as the data of a ConfigMap. Empty if there are none. */}}
{{- define "fleetpack.files" -}}
{{- with .Values.gpuModels }}
gpu-models.json: {{ toJson . | quote }}
{{- end }}
{{- with .Values.caCertificates }}
ca.crt: {{ quote . }}
{{- end }}
{{- end }}

{{- define "fleetpack.arguments" -}}
- reconcile
{{- with get (dict "observe" "--dry-run" "apply" "--no-evict") .Values.step }}
- {{ . }}
{{- end }}
{{- range $value := list "repo" "branch" "path" "clusterName" "passBudget" }}
{{- with get $.Values $value }}
- {{ printf "--%s=%s" (kebabcase $value) . | quote }}
{{- end }}
{{- end }}
{{- if .Values.gpuModels }}
- --gpu-models=/etc/fleetpack/files/gpu-models.json
{{- end }}
{{- if eq .Values.kind "Deployment" }}
- --watch
- --metrics-address=:8080
- --log-format=json
{{- end }}
{{- if .Values.fromCluster }}
- --from-cluster
{{- end }}
{{- range .Values.extraArgs }}
- {{ include "fleetpack.text" . | quote }}
{{- end }}
{{- end }}

{{/* The pod template of the CronJob or the Deployment. */}}
{{- define "fleetpack.jobPod" -}}
{{- $watches := eq .Values.kind "Deployment" }}
{{- $files := include "fleetpack.files" . }}
{{- $selector := include "fleetpack.selectorLabels" . | fromYaml }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if $watches }}
  {{- /* The emptyDir is only a cache, so a standby need not keep its node in use. */}}
  {{- $_ := merge $annotations (dict
    "prometheus.io/scrape" "true"
    "prometheus.io/port" "8080"
    "cluster-autoscaler.kubernetes.io/safe-to-evict" "true") }}
  {{- /* The files are read at the start, so a change must restart the pods. */}}
  {{- if $files }}{{ $_ := set $annotations "fleetpack.dev/files" (sha256sum $files | trunc 16) }}{{ end }}
{{- end -}}
metadata:
  labels: {{- merge (dict) $selector .Values.podLabels .Values.commonLabels | toYaml | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "fleetpack.serviceAccount" . | quote }}
  terminationGracePeriodSeconds: 90
  {{- include "fleetpack.podSettings" . | nindent 2 }}
  {{- if not $watches }}
  restartPolicy: Never
  {{- end }}
  {{- if .Values.topologySpreadConstraints }}
  topologySpreadConstraints: {{- toYaml .Values.topologySpreadConstraints | nindent 4 }}
  {{- else if $watches }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector: {matchLabels: {{ toJson $selector }}}
  {{- end }}
  containers:
    - {{ include "fleetpack.containerSettings" . | indent 6 | trim }}
      args: {{- include "fleetpack.arguments" . | nindent 8 }}
      env:
        - {name: FLEETPACK_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: FLEETPACK_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: FLEETPACK_CACHE_DIR, value: /tmp/cache}
        {{- with .Values.existingSecret }}
        - {name: FLEETPACK_TOKEN_FILE, value: /etc/fleetpack/git/token}
        - {name: FLEETPACK_SSH_KEY_FILE, value: /etc/fleetpack/git/ssh-privatekey}
        - {name: FLEETPACK_KNOWN_HOSTS_FILE, value: /etc/fleetpack/git/known_hosts}
        - name: FLEETPACK_GIT_USERNAME
          valueFrom: {secretKeyRef: {name: {{ quote . }}, key: username, optional: true}}
        {{- end }}
        {{- if .Values.caCertificates }}
        - {name: GIT_SSL_CAINFO, value: /etc/fleetpack/files/ca.crt}
        {{- end }}
        {{- with .Values.extraEnv }}{{ toYaml . | nindent 8 }}{{ end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if .Values.existingSecret }}
        - {name: git, mountPath: /etc/fleetpack/git, readOnly: true}
        {{- end }}
        {{- if $files }}
        - {name: files, mountPath: /etc/fleetpack/files, readOnly: true}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- if $watches }}
      ports: [{name: metrics, containerPort: 8080}]
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 20
        timeoutSeconds: 5
        failureThreshold: 3
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 3
      {{- end }}
  volumes:
    - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
    {{- with .Values.existingSecret }}
    # Optional, so that a missing Secret is an error in the log, not a pod that never starts.
    - {name: git, secret: {secretName: {{ quote . }}, defaultMode: 292, optional: true}}
    {{- end }}
    {{- if $files }}
    - {name: files, configMap: {name: {{ include "fleetpack.fullname" . }}-files}}
    {{- end }}
    {{- with .Values.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
