"""The GPUNode kind: its schema, its row in the report, and the manifests that `export` proposes."""

from collections.abc import Iterator
from decimal import Decimal

from fleetpack.gpus import ways
from fleetpack.gpus.tensorfusion import GPU_NODES
from fleetpack.kinds.amounts import GIB
from fleetpack.kinds.base import Evaluation, Kind, StatusInputs, Subject
from fleetpack.kinds.gpunode.cards import hardware_of
from fleetpack.kinds.gpunode.spec import GpuNodeSpec
from fleetpack.kinds.gpunode.status import observe
from fleetpack.kinds.gpunode.usage import users_of
from fleetpack.kinds.gpunode.virtual import OPTIONS, POOL_LABEL, POOL_NEED
from fleetpack.kinds.lenient import quantity_at
from fleetpack.kinds.openapi import INTEGER, QUANTITY, TEXT, TIME, Column, list_of, one_of, record
from fleetpack.model.names import MODELS_ANNOTATION
from fleetpack.model.nodes import Node
from fleetpack.model.pods import MIRROR_ANNOTATION
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.fields import Json, without

_HEARTBEAT = "hypervisorStatus.lastHeartbeatTime"
_PHASES = "Pending Provisioning Migrating Running Succeeded Failed Unknown Destroying"


class GPUNode(Kind[GpuNodeSpec]):
    resource = GPU_NODES
    spec_model = GpuNodeSpec
    options = OPTIONS
    reads = (
        Need(PODS, annotations=(MODELS_ANNOTATION, MIRROR_ANNOTATION)),
        *ways.NEEDS,
        POOL_NEED,
    )
    secret_fields = ("spec.cloudVendorParam",)
    volatile_fields = (f"status.{_HEARTBEAT}",)
    status_schema = {
        "phase": one_of(*_PHASES.split()),
        "totalGPUs": INTEGER,
        "managedGPUs": INTEGER,
        "managedGPUDeviceIDs": list_of(TEXT),
        **{
            measure + unit: QUANTITY
            for measure in ("total", "available", "virtual", "virtualAvailable")
            for unit in ("TFlops", "VRAM")
        },
        "tflops": record(total=TEXT, available=TEXT),
        "totalGPUPods": INTEGER,
        "allocationInfo": list_of(record(namespace=TEXT, name=TEXT, count=INTEGER)),
        "loadedModels": list_of(TEXT),
        "hypervisorStatus": record(
            hypervisorState=TEXT, hypervisorVersion=TEXT, lastHeartbeatTime=TIME
        ),
        "nodeInfo": record(ramSize=QUANTITY, dataDiskSize=QUANTITY),
    }
    columns = (
        Column("Phase", ".status.phase"),
        Column("GPUs", ".status.managedGPUs", "integer"),
        Column("TFlops", ".status.tflops.total"),
        Column("Free-TFlops", ".status.tflops.available"),
        Column("VRAM", ".status.totalVRAM"),
        Column("Free-VRAM", ".status.availableVRAM"),
        Column("Mode", ".spec.manageMode", wide=True),
        Column("Cost", ".spec.costPerHour", wide=True),
    )

    def evaluate(self, subject: Subject[GpuNodeSpec], inputs: StatusInputs) -> Evaluation:
        found = observe(subject, inputs)
        status, spec = found.status, subject.spec
        managed, total = status["managedGPUs"], status["totalGPUs"]
        return Evaluation(
            status=status,
            conditions=found.conditions,
            findings=found.findings,
            summary={
                "Phase": str(status["phase"]),
                "Mode": spec.manage_mode,
                "Model": found.model,
                "GPUs": str(total) if managed == total else f"{managed} of {total}",
                "Free TFLOPS": _free(status, "TFlops", 1),
                "Free VRAM (GiB)": _free(status, "VRAM", GIB),
                "Cost an hour": spec.cost_per_hour,
            },
            notes=(*found.notes, *_unadopted(subject, inputs.snapshot)),
            details={"manageMode": spec.manage_mode, "model": found.model},
        )

    def public_status(self, status: Json) -> Json:
        return without(status, [_HEARTBEAT])

    def node_price(self, subject: Subject[GpuNodeSpec]) -> Decimal | None:
        return Decimal(subject.spec.cost_per_hour) if subject.spec.cost_per_hour else None

    def forbids_creation(self, subject: Subject[GpuNodeSpec], inputs: StatusInputs) -> str | None:
        # The operator never adopts a GPUNode that it finds, and deletes those outside its pools.
        if not _tensorfusion_runs(inputs.snapshot):
            return None
        if subject.ref.name not in inputs.snapshot.nodes_by_name:
            return "it has no Node, so the manifest is stale: remove it from Git"
        return (
            "TensorFusion creates the GPUNodes here, and this manifest is applied once it has: "
            "if no GPUPool selects the node, remove the manifest"
        )

    def discover(self, snapshot: Snapshot) -> Iterator[Json]:
        if _tensorfusion_runs(snapshot):
            return
        inputs = StatusInputs(snapshot=snapshot)
        described = {each.metadata.name for each in snapshot.objects(self.resource)}
        for name, node in sorted(snapshot.nodes_by_name.items()):
            if name not in described and _has_cards(node, inputs):
                yield {
                    "apiVersion": self.resource.api_version,
                    "kind": self.resource.kind,
                    "metadata": {"name": name},
                    "spec": {"manageMode": "AutoSelect"},
                }


def _tensorfusion_runs(snapshot: Snapshot) -> bool:
    return bool(snapshot.objects(POOL_NEED.resource))


def _unadopted(subject: Subject[GpuNodeSpec], snapshot: Snapshot) -> tuple[str, ...]:
    if subject.live is None or subject.live.metadata.controller or not _tensorfusion_runs(snapshot):
        return ()
    if any(key.startswith(POOL_LABEL) for key in subject.live.metadata.labels):
        return ()  # the operator finds its pool by this label, owned or not
    return (
        "No GPUPool owns this GPUNode, and TensorFusion adopts none that it did not create. "
        "Delete it from the cluster once, so that TensorFusion creates its own.",
    )


def _has_cards(node: Node, inputs: StatusInputs) -> bool:
    return bool(hardware_of(node, users_of(node, inputs).layout, inputs).cards)


def _free(status: Json, measure: str, unit: int) -> str:
    free, total = quantity_at(status, f"available{measure}"), quantity_at(status, f"total{measure}")
    if free is None or not total:
        return ""
    return f"{free.milli_value / unit / 1000:,.0f} of {total.milli_value / unit / 1000:,.0f}"
