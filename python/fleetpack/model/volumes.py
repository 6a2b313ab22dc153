"""PersistentVolumes and their claims, as far as they tie a pod to nodes."""

from msgspec import field

from fleetpack.model.containers import Present
from fleetpack.model.objects import Metadata, Wire
from fleetpack.model.selectors import NodeSelector


class VolumeNodeAffinity(Wire):
    required: NodeSelector | None = None


class CsiSource(Wire):
    driver: str = ""


class PersistentVolumeSpec(Wire):
    csi: CsiSource | None = None
    node_affinity: VolumeNodeAffinity | None = None
    host_path: Present | None = None
    local: Present | None = None


class PersistentVolume(Wire):
    metadata: Metadata
    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)


class ClaimSpec(Wire):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(Wire):
    metadata: Metadata
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class Attachable(Wire):
    count: int | None = None


class CsiDriver(Wire):
    name: str = ""
    allocatable: Attachable | None = None


class CsiNodeSpec(Wire):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Wire):
    """Says how many volumes each driver can attach to the Node of the same name."""

    metadata: Metadata
    spec: CsiNodeSpec = field(default_factory=CsiNodeSpec)
