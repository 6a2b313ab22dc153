"""The kinds that fleetpack manages."""

from typing import Any

from fleetpack.kinds.base import Kind
from fleetpack.kinds.compute.kind import Compute
from fleetpack.kinds.gpunode.kind import GPUNode
from fleetpack.kinds.policy import GpuConsolidationPolicy
from fleetpack.kinds.vmclass.kind import VirtualMachineClass

KINDS: tuple[Kind[Any], ...] = (
    GpuConsolidationPolicy(),
    GPUNode(),
    VirtualMachineClass(),
    Compute(),
)

_BY_NAME = {kind.resource.kind: kind for kind in KINDS}


def kind_named(name: str) -> Kind[Any]:
    """Return the kind with exactly that name, such as `GPUNode`. Raises KeyError."""
    return _BY_NAME[name]
