"""The Compute kind: its schema, the checks on a change, and its status."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from fleetpack.kinds.base import Evaluation, Kind, StatusInputs, Subject
from fleetpack.kinds.compute import network, settings
from fleetpack.kinds.compute.inventory import hosts_in_use, machine_states, take_inventory
from fleetpack.kinds.compute.profiles import in_use
from fleetpack.kinds.compute.spec import ComputeSpec
from fleetpack.kinds.lenient import mapping_at
from fleetpack.kinds.openapi import (
    BOOLEAN,
    INTEGER,
    TEXT,
    Column,
    condition_path,
    described,
    list_of,
    map_of,
    one_of,
    record,
)
from fleetpack.model.conditions import Condition
from fleetpack.model.edge_hosts import HostListing, HostSource
from fleetpack.model.resources import Ref, Resource
from fleetpack.support.fields import Json, lookup, replace_at
from fleetpack.support.problems import Finding
from fleetpack.support.wording import counted, listed

_GROUPS = list_of(
    record(
        architecture=TEXT,
        cpuCount=INTEGER,
        gpuVariant=record(
            name=TEXT, model=TEXT, gpuCount=INTEGER, perGPUMemory=TEXT, totalGPUMemory=TEXT
        ),
        instances=INTEGER,
        resourceGroups=map_of(TEXT),
        machines=map_of(one_of("available", "in-use", "unhealthy")),
    )
)
_NIC = record(
    name=TEXT,
    ip=TEXT,
    subnet=TEXT,
    gateway=TEXT,
    dns=list_of(TEXT),
    macAddr=TEXT,
    isDefault=BOOLEAN,
)


class Compute(Kind[ComputeSpec]):
    resource = Resource(settings.GROUP, "v1alpha1", "Compute", "computes", namespaced=True)
    spec_model = ComputeSpec
    reads = settings.NEEDS
    refresh_every = timedelta(seconds=30)
    support_schemas = settings.SUPPORT_SCHEMAS
    private_fields = (f"spec.{network.STATIC_IPS}", "status.edgeHostDetails")
    status_schema = {
        "ready": described("Whether Palette answered and accepted the credentials.", BOOLEAN),
        "computeAvailable": described("Whether any machine is available.", BOOLEAN),
        "controlPlaneCompute": _GROUPS,
        "workerCompute": _GROUPS,
        "edgeHostDetails": map_of(
            record(nics=list_of(_NIC), resolvedNIC=TEXT, hasUsableNetworkValues=BOOLEAN)
        ),
        "unhealthyInUse": described("Unhealthy machines that are in a cluster.", list_of(TEXT)),
    }
    columns = (
        Column("Ready", ".status.ready", "boolean"),
        Column("Available", ".status.computeAvailable", "boolean"),
        Column("Reason", condition_path("Ready", "reason")),
        Column("Message", condition_path("Ready", "message"), wide=True),
    )

    def host_source(
        self, subject: Subject[ComputeSpec], inputs: StatusInputs
    ) -> HostSource | HostListing:
        return settings.find_source(subject, inputs.snapshot)

    def check_together(
        self, subjects: Sequence[Subject[ComputeSpec]]
    ) -> Iterator[tuple[Ref, Finding]]:
        holders: dict[str, tuple[Ref, str]] = {}
        for subject in subjects:
            for uid, static in subject.spec.static_ips.items():
                other, holder = holders.setdefault(static.ip, (subject.ref, uid))
                if holder != uid:
                    # Only a warning: two sites may well use the same private range.
                    message = f"{other} gives the same address to host {holder}"
                    path = ("spec", network.STATIC_IPS, uid, "ip")
                    yield subject.ref, Finding(path, message, "warning")

    def check_change(
        self, subject: Subject[ComputeSpec], inputs: StatusInputs
    ) -> Iterator[Finding]:
        if subject.live is None:
            return
        listing = inputs.hosts.get(subject.ref)
        current = listing is not None and not listing.failure_reason
        if listing is not None and current:
            busy = {host.uid for host in listing.hosts if in_use(host)}
        else:
            busy = hosts_in_use(subject.previous_status)
        last_states = machine_states(subject.previous_status)
        for uid, what, path in network.changed_hosts(subject.spec, subject.live.spec):
            if uid in busy:
                message = f"host {uid} is in use, so its {what} cannot change until it is available"
                yield Finding(path, message)
            elif not current and last_states.get(uid) != "available":
                message = f"without Palette's list, it is unknown whether host {uid} is in use"
                yield Finding(path, message, "warning")

    def evaluate(self, subject: Subject[ComputeSpec], inputs: StatusInputs) -> Evaluation:
        listing = inputs.hosts.get(subject.ref)
        status, complaints = subject.previous_fields, list[str]()
        if listing is None:
            unasked = Condition("Ready", None, "NotListed", "Palette has not been asked yet.")
            conditions = subject.previous_conditions or [unasked]
        elif listing.failure_reason:
            status = {"computeAvailable": False} | status | {"ready": False}
            complaints = [f"cannot list its edge hosts: {listing.failure_message}"]
            failed = Condition("Ready", False, listing.failure_reason, listing.failure_message)
            conditions = [failed, *(c for c in subject.previous_conditions if c.type != "Ready")]
        else:
            status, complaints = take_inventory(listing.hosts, subject.spec)
            conditions = _conditions(status, complaints)
        return _describe(subject.spec, status, conditions, complaints)

    def public_status(self, status: Json) -> Json:
        details = mapping_at(status, "edgeHostDetails")
        return replace_at(status, "edgeHostDetails", lambda _: network.without_addresses(details))


def _conditions(status: Json, complaints: Sequence[str]) -> list[Condition]:
    hosts = counted(len(machine_states(status)), "host")
    ready = Condition("Ready", True, "HostsListed", f"Palette lists {hosts} tagged palette.ai.")
    if complaints:
        message = " ".join(f"{complaint}." for complaint in complaints)
        return [ready, Condition("HostsDescribed", False, "HostsNeedAttention", message)]
    return [ready, Condition("HostsDescribed", True, "AllDescribed", "All tags are in order.")]


def _describe(
    spec: ComputeSpec, status: Json, conditions: Sequence[Condition], complaints: Sequence[str]
) -> Evaluation:
    states = machine_states(status)
    counts = Counter(states.values())
    mode = network.addressing_mode(spec, states)
    static = sorted(uid for uid in spec.static_ips if uid in states)
    details = mapping_at(status, "edgeHostDetails")
    unusable = [
        uid for uid in sorted(details) if not lookup(details, uid, "hasUsableNetworkValues")
    ]
    findings = [Finding((), complaint, "warning") for complaint in complaints]
    if states or status.get("ready"):
        findings += network.entry_warnings(spec, status, states)
    notes = [c.message for c in conditions if c.type == "Ready" and not c.status]
    if states and not status.get("ready"):
        notes.append("The machines shown are those of the last complete list.")
    if static:
        notes.append(f"Addressing is {mode}, with static IPs for {listed(static)}.")
    if unusable:
        notes.append(f"No usable network values for {listed(unusable)}.")
    return Evaluation(
        status=status,
        conditions=conditions,
        findings=findings,
        summary={
            "Ready": "yes" if status.get("ready") else "no" if "ready" in status else "unknown",
            "Available": str(counts["available"]),
            "In use": str(counts["in-use"]),
            "Unhealthy": str(counts["unhealthy"]),
            "Addressing": mode,
        },
        notes=notes,
        details={"staticIPMode": mode, "staticHosts": static},
    )
