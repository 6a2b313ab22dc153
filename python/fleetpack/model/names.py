"""The names that fleetpack writes into clusters, and reads from manifests and workloads."""

FIELD_MANAGER = "fleetpack"
DEFAULT_NAMESPACE = "fleetpack"
DEFAULT_CLUSTER_NAME = "default"
DEFAULT_REPORT_BRANCH = "fleetpack-reports"
PREFIX = "fleetpack.dev/"

# cluster-autoscaler leaves keys with this prefix out of its node groups' templates. With any other
# key, a group whose last node we had tainted might never grow again.
_TAINT_PREFIX = "status-taint.cluster-autoscaler.kubernetes.io/fleetpack-"
DRAINING_TAINT = _TAINT_PREFIX + "draining"
DRAINED_TAINT = _TAINT_PREFIX + "drained"
# For reading. Nodes and snapshots may still carry the second key, which a pass replaces.
DRAINING_TAINTS = (DRAINING_TAINT, PREFIX + "draining")
DRAINED_TAINTS = (DRAINED_TAINT, PREFIX + "drained")
JOURNAL_ANNOTATION = PREFIX + "drain-journal"

ANCHOR_LABEL = PREFIX + "anchor"
PLACEHOLDER_LABEL = PREFIX + "placeholder"
ANCHOR_IMAGE = "registry.k8s.io/pause:3.10"  # the admission policy lets anchors run no other
REVISION_LABEL = "pod-template-hash"
ROLLOUT_REVISION_LABEL = "rollouts-pod-template-hash"  # the same, for an Argo Rollout's pod
DETACHED_LABEL = PREFIX + "detached"
DETACHED_ROLLOUT_LABEL = PREFIX + "detached-rollout"
# While a surge has detached a pod, its revision stands under the second label of a pair.
DETACHED_LABELS = {REVISION_LABEL: DETACHED_LABEL, ROLLOUT_REVISION_LABEL: DETACHED_ROLLOUT_LABEL}
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
DELETE_FIRST = "-2147483647"  # the deletion cost of a replacement whose surge is undone

PRUNE_ANNOTATION = PREFIX + "prune"  # "false" keeps an object that has left Git
DOWNTIME = PREFIX + "downtime"
DO_NOT_DISRUPT = PREFIX + "do-not-disrupt"
MODELS_ANNOTATION = PREFIX + "models"

# In these annotations, other tools keep the whole manifest, secret fields and all.
MANIFEST_COPIES = frozenset(
    {
        "banzaicloud.com/last-applied",
        "kapp.k14s.io/original",
        "kapp.k14s.io/original-diff",
        "kopf.zalando.org/last-handled-configuration",
        "kubectl.kubernetes.io/last-applied-configuration",
        "objectset.rio.cattle.io/applied",
    }
)

AUTOSCALER_STATUS = "cluster-autoscaler-status"  # its ConfigMap in kube-system
GPU_RESOURCE = "nvidia.com/gpu"
ZONE_LABEL = "topology.kubernetes.io/zone"
POD_GROUP_ANNOTATION = "pod-group-name"  # KAI's
