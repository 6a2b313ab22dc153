"""Groups edge hosts by their hardware, for a Compute's status."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fleetpack.kinds.compute.network import host_details
from fleetpack.kinds.compute.profiles import Gpus, in_use, is_tagged, machine_state, profile
from fleetpack.kinds.compute.spec import ComputeSpec
from fleetpack.kinds.lenient import list_at, mapping_at, records_at
from fleetpack.model.edge_hosts import EdgeHost
from fleetpack.support.fields import Json
from fleetpack.support.wording import listed

ROLES = ("controlPlaneCompute", "workerCompute")


class _Group(NamedTuple):
    """What the hosts of one group have in common. Groups are sorted by these fields, in order."""

    architecture: str
    resource_groups: tuple[tuple[str, str], ...]
    gpus: Gpus = Gpus()
    cpus: int = 0


def take_inventory(hosts: Iterable[EdgeHost], spec: ComputeSpec) -> tuple[Json, list[str]]:
    """Return the Compute's status for these hosts, and a line for each fault in their tags."""
    control_planes: dict[_Group, Json] = defaultdict(dict)
    workers: dict[_Group, Json] = defaultdict(dict)
    complaints = defaultdict(list)
    paired = []
    for host in sorted(hosts, key=lambda host: host.uid):
        if not is_tagged(host, "palette.ai"):
            continue
        if host.state == "unpaired":
            complaints["left out until paired with Palette"].append(host.uid)
            continue
        paired.append(host)
        found = profile(host)
        by_cpus = _Group(found.architecture, found.resource_groups, cpus=found.cpus)
        if found.control_plane:
            control_planes[by_cpus][host.uid] = machine_state(host)
        if found.worker:
            group = by_cpus._replace(gpus=found.gpus, cpus=0) if found.gpus.count else by_cpus
            workers[group][host.uid] = machine_state(host)
        for complaint in found.complaints:
            complaints[complaint].append(host.uid)
    lists = {
        "controlPlaneCompute": [_entry(*item) for item in sorted(control_planes.items())],
        "workerCompute": [_entry(*item) for item in sorted(workers.items())],
        "edgeHostDetails": {host.uid: host_details(host, spec) for host in paired if host.nics},
        # "unhealthy" hides that a host is in use, which a review must know without Palette.
        "unhealthyInUse": [
            host.uid for host in paired if in_use(host) and machine_state(host) == "unhealthy"
        ],
    }
    status = {
        "ready": True,
        "computeAvailable": any(machine_state(host) == "available" for host in paired),
        **{name: value for name, value in lists.items() if value},
    }
    return status, [f"{listed(uids)}: {text}" for text, uids in sorted(complaints.items())]


def _entry(group: _Group, machines: Json) -> Json:
    entry: Json = {"architecture": group.architecture}
    if group.gpus.count:
        entry["gpuVariant"] = _variant(group.gpus)
    else:
        entry["cpuCount"] = group.cpus
    entry["instances"] = len(machines)
    if group.resource_groups:
        entry["resourceGroups"] = dict(group.resource_groups)
    return entry | {"machines": machines}


def _variant(gpus: Gpus) -> Json:
    model = gpus.model or "Unknown"
    variant = {"name": model, "model": model, "gpuCount": gpus.count}
    if not gpus.gigabytes:
        return variant
    return variant | {
        "name": f"{model} | {gpus.gigabytes} GB",
        "perGPUMemory": f"{gpus.gigabytes} GB",
        "totalGPUMemory": f"{gpus.gigabytes * gpus.count} GB",
    }


def machine_states(status: Json) -> dict[str, str]:
    return {
        uid: str(state)
        for role in ROLES
        for group in records_at(status, role)
        for uid, state in mapping_at(group, "machines").items()
    }


def hosts_in_use(status: Json) -> set[str]:
    healthy = {uid for uid, state in machine_states(status).items() if state == "in-use"}
    return healthy | set(map(str, list_at(status, "unhealthyInUse")))
