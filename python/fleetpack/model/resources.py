"""Kinds of Kubernetes object, and the identity of one object."""

from functools import cached_property

from msgspec import Struct


class Resource(Struct, frozen=True, dict=True):
    group: str  # empty for the core group
    version: str  # the one that we prefer; a cluster may serve another
    kind: str
    plural: str
    namespaced: bool = False

    @cached_property  # every look-up in a snapshot reads it
    def key(self) -> str:
        """Return the kind's name without a version, such as `GPUNode.tensor-fusion.ai`."""
        return f"{self.kind}.{self.group}" if self.group else self.kind

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def full_name(self) -> str:
        """Return the name as RBAC and CRDs spell it, such as `gpunodes.tensor-fusion.ai`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


def resource_key(api_version: str, kind: str) -> str:
    group = api_version.rpartition("/")[0]
    return f"{kind}.{group}" if group else kind


class Ref(Struct, frozen=True, order=True):
    """One managed object. Files and API versions play no part in its identity."""

    kind: str
    name: str
    namespace: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


NODES = Resource("", "v1", "Node", "nodes")
PODS = Resource("", "v1", "Pod", "pods", namespaced=True)
NAMESPACES = Resource("", "v1", "Namespace", "namespaces")
VOLUMES = Resource("", "v1", "PersistentVolume", "persistentvolumes")
CLAIMS = Resource("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True)
BUDGETS = Resource("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets", namespaced=True)
POD_GROUPS = Resource("scheduling.run.ai", "v2alpha2", "PodGroup", "podgroups", namespaced=True)
VOLCANO_POD_GROUPS = Resource(
    "scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups", namespaced=True
)
KUBERNETES_POD_GROUPS = Resource(
    "scheduling.k8s.io", "v1beta1", "PodGroup", "podgroups", namespaced=True
)
QUEUES = Resource("scheduling.run.ai", "v2", "Queue", "queues")
DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments", namespaced=True)
REPLICA_SETS = Resource("apps", "v1", "ReplicaSet", "replicasets", namespaced=True)
STATEFUL_SETS = Resource("apps", "v1", "StatefulSet", "statefulsets", namespaced=True)
ROLLOUTS = Resource("argoproj.io", "v1alpha1", "Rollout", "rollouts", namespaced=True)
POD_AUTOSCALERS = Resource(
    "autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", namespaced=True
)
LIMIT_RANGES = Resource("", "v1", "LimitRange", "limitranges", namespaced=True)
JOBS = Resource("batch", "v1", "Job", "jobs", namespaced=True)
CRON_JOBS = Resource("batch", "v1", "CronJob", "cronjobs", namespaced=True)
QUOTAS = Resource("", "v1", "ResourceQuota", "resourcequotas", namespaced=True)
SERVICES = Resource("", "v1", "Service", "services", namespaced=True)
NETWORK_POLICIES = Resource(
    "networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies", namespaced=True
)
CSI_NODES = Resource("storage.k8s.io", "v1", "CSINode", "csinodes")
CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps", namespaced=True)
SECRETS = Resource("", "v1", "Secret", "secrets", namespaced=True)
EVENTS = Resource("", "v1", "Event", "events", namespaced=True)
LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases", namespaced=True)
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions"
)
