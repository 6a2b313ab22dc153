"""What `scan` finds. Its JSON is a plan's, for the policies that it proposes, with more fields."""

from decimal import Decimal

from fleetpack.model.consolidations import Impact
from fleetpack.model.plan import Plan
from fleetpack.model.rules import Sharing
from fleetpack.model.usage import UsageSummary, WorkloadUsage
from fleetpack.support.records import Record


class Resident(Record, frozen=True):
    pod: str
    gpu_milli: int
    workload: str = ""


class ScannedPool(Record, frozen=True, kw_only=True):
    policy: str
    models: tuple[str, ...]
    instance_types: tuple[str, ...]
    sharing: tuple[Sharing, ...]
    pods: dict[str, tuple[Resident, ...]]  # by node; without DaemonSets' pods


class Capacity(Record, frozen=True, kw_only=True):
    """The cluster's GPUs. The three amounts in thousandths add up to `gpus`."""

    nodes: int
    gpus: int
    used_milli: int
    stranded_milli: int  # idle, on nodes that are in use
    empty_milli: int
    unknown_nodes: tuple[str, ...]  # their use can't be read, so the figures leave them out
    broken_nodes: tuple[str, ...] = ()  # they have GPUs but offer none, and are left out too
    empty_nodes: tuple[str, ...] = ()
    empty_cost_per_day: Decimal = Decimal(0)  # of the empty nodes that have a price
    priced_empty_nodes: int = 0


class CostlyNode(Record, frozen=True):
    """A node that is empty, or whose pods fit on no other node but would on a cheaper type."""

    node: str
    cost_per_day: Decimal | None
    savings_per_day: Decimal | None
    cheaper_types: tuple[str, ...] = ()  # none for an empty node


class Scan(Plan, frozen=True, kw_only=True):
    pools: tuple[ScannedPool, ...]
    capacity: Capacity
    without_downtime: Impact  # the whole plan
    with_downtime: Impact  # the whole plan, if only replicas may go down
    costly_nodes: tuple[CostlyNode, ...] = ()
    written: tuple[str, ...] = ()  # the files of --write
    usage: tuple[WorkloadUsage, ...] = ()  # these two only with --prometheus
    usage_summary: UsageSummary | None = None
