"""Lists what consolidation reads from a cluster. The job's roles are made from this list."""

from fleetpack.fleet import health, retirement
from fleetpack.fleet.sharing_quotas import tensorfusion, volcano
from fleetpack.gpus import ways
from fleetpack.model import resources
from fleetpack.model.names import REVISION_LABEL
from fleetpack.model.pods import MIRROR_ANNOTATION
from fleetpack.model.snapshot import Need
from fleetpack.rules.gangs import ANNOTATIONS as _GANGS
from fleetpack.rules.landing import schedulers
from fleetpack.rules.opt_outs import ANNOTATIONS as _OPT_OUTS
from fleetpack.rules.surge_hindrances import OTHER_METRICS
from fleetpack.workloads.probes import ANNOTATIONS as _GPU_CONTAINERS
from fleetpack.workloads.templates import SET_BY_VPA

_POD_GROUP_FIELDS = (
    "minMember",
    "minSubGroup",
    "subGroups",
    "queue",
    "preemptibility",
    "priorityClassName",
)

NEEDS: tuple[Need, ...] = (
    Need(resources.NODES, annotations=(*_OPT_OUTS, *health.ANNOTATIONS), watched=True),
    Need(
        resources.PODS,
        annotations=(*_OPT_OUTS, *_GANGS, *_GPU_CONTAINERS, MIRROR_ANNOTATION, SET_BY_VPA),
        watched=True,
    ),
    *ways.NEEDS,
    retirement.NEED,
    Need(resources.BUDGETS, watched=True),
    Need(resources.CLAIMS),
    Need(resources.VOLUMES),
    Need(resources.NAMESPACES, annotations=_OPT_OUTS),
    Need(resources.POD_GROUPS, fields=tuple(f"spec.{name}" for name in _POD_GROUP_FIELDS)),
    Need(
        resources.VOLCANO_POD_GROUPS,
        fields=("spec.minMember", "spec.minTaskMember", "spec.queue"),
        optional=True,
    ),
    Need(resources.KUBERNETES_POD_GROUPS, fields=("spec.schedulingPolicy",), optional=True),
    Need(resources.DEPLOYMENTS, annotations=_OPT_OUTS, optional=True, watched=True),
    Need(resources.STATEFUL_SETS, annotations=_OPT_OUTS, optional=True, watched=True),
    # A Deployment keeps ten old ReplicaSets, and itself says all that we need of them.
    Need(
        resources.REPLICA_SETS,
        annotations=_OPT_OUTS,
        optional=True,
        watched=True,
        selector=f"!{REVISION_LABEL}",
    ),
    Need(resources.ROLLOUTS, annotations=_OPT_OUTS, optional=True, watched=True),
    Need(resources.POD_AUTOSCALERS, annotations=(OTHER_METRICS,), optional=True),
    Need(resources.LIMIT_RANGES, optional=True),
    Need(resources.JOBS, annotations=_OPT_OUTS, optional=True),
    Need(resources.CRON_JOBS, annotations=_OPT_OUTS, optional=True),
    Need(resources.QUOTAS, optional=True, watched=True),
    Need(resources.QUEUES, optional=True, watched=True),
    *volcano.NEEDS,
    *tensorfusion.NEEDS,
    *schedulers.NEEDS,
    Need(resources.CSI_NODES, optional=True),
    Need(resources.SERVICES, optional=True),
    Need(resources.NETWORK_POLICIES, optional=True),
)
