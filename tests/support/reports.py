"""Plans and outcomes built by hand, and a report branch in memory."""

import csv
import io
import json
from datetime import timedelta
from decimal import Decimal
from functools import partial

from fleetpack.model.consolidations import Consolidation, Drain, Kept, Move, NodeUsage
from fleetpack.model.history import DrainOutcome, Landing
from fleetpack.model.inventory import Source
from fleetpack.model.outcome import Outcome
from fleetpack.model.plan import ObjectPlan, Plan
from fleetpack.planning.layouts import layouts_of_pass
from fleetpack.report.branch import report_change
from fleetpack.report.output import render
from fleetpack.report.plans import outcome_document, outcome_fields, plan_document
from fleetpack.support.files import FileEntry
from tests.support.objects import NOW
from tests.support.scenes import default_rules, whole

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
# With only the columns that every ledger has.
FIRST_LEDGER = (
    b"started,ended,policy,node,result,reason,gpus_predicted,gpus_achieved,evictions_predicted,"
    b"evictions_achieved,landings_as_predicted,estimated_savings_per_day,realised_savings_per_day,"
    b"node_fate,node_fate_seen,commit,node_uid,id,format\n"
    b"2026-06-01T09:00:00Z,2026-06-01T10:00:00Z,pool-a,n1,drained,,2,2,3,3,3,36.00,36.00,"
    b"removed,2026-06-01T11:00:00Z,abc,uid-n1,d0,1\n"
)


class Branch:
    """A FileTree that counts its reads."""

    def __init__(self, files=None):
        self.files = dict(files or {})
        self.reads = []
        self.written = {}

    def entries(self):
        return [FileEntry(path, len(data)) for path, data in sorted(self.files.items())]

    def read(self, paths):
        self.reads += paths
        return ((path, self.files[path]) for path in paths)

    def publish(self, outcome, interval=HOUR, **options):
        """Publish a pass, and return its commit's subject, or None if there is no commit."""
        self.reads = []
        change = report_change(outcome, self, interval=interval, **options)
        if change is None:
            return None
        self.written, self.message = change
        files = self.files | self.written
        self.files = {path: data for path, data in files.items() if data is not None}
        return self.message.splitlines()[0]

    def text(self, path):
        return self.files[f"clusters/prod/{path}"].decode()

    def report(self):
        return json.loads(self.text("report.json"))

    def ledger(self, month="2026-06"):
        return list(csv.DictReader(io.StringIO(self.text(f"ledger/{month}.csv"))))


def node_plan(name="n1", *, phase="Running", reason="Ready", since="12:00", used="1", **fields):
    condition = {"type": "Ready", "status": "True", "reason": reason, "message": ""}
    status = {
        "phase": phase,
        "availableTFlops": used,
        "observedGeneration": 1,
        "conditions": [condition | {"lastTransitionTime": f"2026-06-01T{since}:00Z"}],
    } | fields.pop("status", {})
    fields = {"action": "unchanged", "summary": {"Phase": phase}} | fields
    return ObjectPlan(kind="GPUNode", name=name, status=status, **fields)


def pool(size=2, *, drained=False, **fields):
    """Return a pool's plan. Every second node has a quarter of a GPU, which fits on the next."""
    pairs = [(f"n{number + 1}", f"n{number + 2}") for number in range(0, size - 1, 2)]
    drains = [
        Drain(source, (Move(f"team/web-{source}", to, gpu_milli=250),), 2, "1.50")
        for source, to in pairs
    ]
    nodes = []
    for number, (source, to) in enumerate(pairs):
        role = "empty" if drained else "later" if number else "drain"
        nodes.append(NodeUsage(source, role, (0 if drained else 250, 0), (0, 0)))
        nodes.append(NodeUsage(to, "kept", (750 if drained else 500, 1000), (750, 1000)))
    defaults = {
        "policy": "pool-a",
        "reason": "NoCandidate" if drained else "Consolidating",
        "drains": () if drained else tuple(drains[:1]),
        "later": () if drained else tuple(drains[1:]),
        "kept": tuple(Kept(to, "Destination", f"{to} takes pods.") for _, to in pairs),
        "gpus": 2 * len(nodes),
        "gpus_freed": 0 if drained else 2 * len(drains),
        "nodes": tuple(nodes),
    }
    return Consolidation(**defaults | fields)


def plan(*objects, pools=(), **fields):
    return Plan(time=NOW, objects=objects or (node_plan(),), consolidations=tuple(pools), **fields)


def outcome(planned=None, *, after=timedelta(0), **fields):
    planned = planned or plan()
    defaults = {
        "cluster": "prod",
        "source": Source("https://git.example.com/fleet", "main"),
        "commit": "a" * 40,
        "time": NOW + after,
        "plan": planned,
        "settled": planned,
        "node_uids": frozenset({"uid-n1", "uid-n2"}),
    }
    return Outcome(**defaults | fields)


def sized(*names, **fields):
    """Return a pass that finds a pool of these empty nodes, with two GPUs each."""
    nodes = tuple(NodeUsage(name, "empty", (0, 0), (0, 0)) for name in names)
    present = {"node_uids": frozenset(f"uid-{name}" for name in names)}
    return outcome(plan(pools=[pool(drained=True, nodes=nodes)]), **present | fields)


def metered(branch, *documents, before=None, prices=(), after=timedelta(0), **fields):
    """Publish a pass that leaves pool-a with these nodes and pods, and found it as `before`."""
    left = whole(*documents)
    found = whole(*before) if before else left
    priced = {name: Decimal(price) for name, price in dict(prices).items()}
    layouts = partial(layouts_of_pass, found, left, {"pool-a": default_rules()}, priced)
    return branch.publish(sized(*left.nodes_by_name, after=after, **fields), layouts=layouts)


def drain(id="d1", result="drained", *, evicted=True, **fields):
    landing = Landing("team/web-n1", "team/Deployment/web", "n2", "n2", "n2", evicted)
    defaults = {
        "policy": "pool-a",
        "node": "n1",
        "node_uid": "uid-n1",
        "started": NOW,
        "gpus": 2,
        "cost_per_hour": "1.50",
        "landings": (landing,),
    }
    return DrainOutcome(id=id, result=result, **defaults | fields)


def render_plan(planned, output="text", **terminal):
    return render(planned, plan_document(planned), output, **terminal)


def render_outcome(done, output="text"):
    return render(outcome_fields(done), outcome_document(done), output)
