# The Git repository to follow: an https or ssh URL, without credentials.
# Without one, the CronJob is suspended.
repo: ""
# Default: the repository's default branch.
branch: ""
# The repository's folder of manifests. Default: its root.
path: ""
# Tells this cluster's reports from those of other clusters. Default: "default".
clusterName: ""
# A Secret of yours with the key `token`, or the keys `ssh-privatekey` and `known_hosts`.
# "" is for a repository that needs no credentials.
existingSecret: fleetpack-git

# What the job may do, and does: observe, apply or evict.
step: observe
# What else it may do at the evict step. Without surge, a service's only replica stays where it is.
allow: [steer, surge]
# Take the objects that another tool applied to the cluster, and use Git only for the reports.
fromCluster: false
# More options for `fleetpack reconcile`, such as [--prune, --max-evictions=20].
extraArgs: []

# A CronJob makes single passes. A Deployment follows Git within seconds, and serves metrics.
kind: CronJob
schedule: "*/5 * * * *"
suspend: false
# For a Deployment: a leader and its standbys.
replicaCount: 2
# After this long, a pass leaves its drains to the next pass.
passBudget: 5m

crds:
  # Off until you choose, because Argo CD would replace a vendor's CRD of the same name.
  # An installed CRD outlives an uninstall, and the switching off of its kind.
  enabled: false
  kinds:
    GpuConsolidationPolicy: true
    GPUNode: false
    VirtualMachineClass: false
    Compute: false

image:
  # No registry has the image: build the Dockerfile, and push the result to yours.
  repository: fleetpack
  # Default: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

# The Secrets that Computes need, as namespace/name. The job may read no other Secret.
paletteSecrets: []
# More GPU models, as in the file that --gpu-models takes: {models: {NAME: {tflops: 1, memory: 1Gi}}}.
gpuModels: {}
# The private certificate authority of the Git host, as PEM.
caCertificates: ""

# Both monitors need `kind: Deployment`. Choose one.
podMonitor:
  enabled: false
  namespace: ""
  # kube-prometheus-stack selects monitors and rules by `release: ITS-RELEASE`.
  additionalLabels: {}
  interval: 30s
serviceMonitor:
  enabled: false
  namespace: ""
  additionalLabels: {}
  interval: 30s
  # Either monitor also takes scrapeTimeout, honorLabels, relabelings and metricRelabelings.
# The alerts that suit `kind`.
prometheusRule:
  enabled: false
  namespace: ""
  additionalLabels: {}
grafanaDashboard:
  enabled: false
  namespace: ""
  sidecarLabel: grafana_dashboard
  sidecarLabelValue: "1"

# A namespace holds one instance, so names don't include the release's name.
nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}
serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  # The roles, and the admission policies that narrow them.
  create: true

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}
# No ids: the image has its own, and OpenShift refuses any that it has not assigned.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
nodeSelector:
  kubernetes.io/os: linux
# Default: prefer nodes without GPUs, because fleetpack never drains the node that it runs on.
affinity: {}
tolerations: []
# Default, for a Deployment: spread the replicas over nodes.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# For a Deployment.
podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

# For a proxy, set https_proxy, and no_proxy with $(KUBERNETES_SERVICE_HOST) in it.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# More manifests, such as an ExternalSecret. Each is a template.
extraObjects: []
