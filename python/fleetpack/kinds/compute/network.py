"""Resolves each host's network interface from the spec. Only the status holds addresses."""

from collections.abc import Collection, Iterator

from fleetpack.kinds.compute.spec import ComputeSpec
from fleetpack.kinds.lenient import mapping_at, records_at
from fleetpack.model.edge_hosts import EdgeHost, HostNic
from fleetpack.support.fields import FieldPath, Json, keep_only
from fleetpack.support.problems import Finding
from fleetpack.support.wording import did_you_mean

NIC_SELECTIONS = "edgeHostNICSelections"
STATIC_IPS = "edgeHostStaticIPs"


def host_details(host: EdgeHost, spec: ComputeSpec) -> Json:
    # Sorted, or a different order from Palette would count as a change.
    nics = sorted(host.nics, key=lambda nic: (nic.name, nic.ip))
    chosen = _resolve(nics, spec.nic_selections.get(host.uid))
    details: Json = {"nics": [_nic_entry(nic) for nic in nics]}
    if chosen is None:
        return details | {"hasUsableNetworkValues": False}
    if static := spec.static_ips.get(host.uid):
        usable = bool(static.dns or chosen.dns)
    else:
        usable = all((chosen.ip, chosen.subnet, chosen.gateway, chosen.dns))
    return details | {"resolvedNIC": chosen.name, "hasUsableNetworkValues": usable}


def _resolve(nics: list[HostNic], selection: str | None) -> HostNic | None:
    """Return the interface that the host uses, or None if that is not clear.

    A selection that matches no interface gives None, since a guess could cut the host off.
    """
    if selection:
        return next((nic for nic in nics if nic.name == selection), None)
    if default := next((nic for nic in nics if nic.is_default), None):
        return default
    candidates = [nic for nic in nics if nic.ip] or nics
    return candidates[0] if len(candidates) == 1 else None


def _nic_entry(nic: HostNic) -> Json:
    entry = {
        "name": nic.name,
        "ip": nic.ip,
        "subnet": nic.subnet,
        "gateway": nic.gateway,
        "dns": list(nic.dns),
        "macAddr": nic.mac_address,
        "isDefault": nic.is_default,
    }
    return {name: value for name, value in entry.items() if value}


def without_addresses(details: Json) -> Json:
    """Return only the hosts' details that may be shown, so that any added field stays private."""
    return {
        uid: {
            "nics": [keep_only(nic, ("name", "isDefault")) for nic in records_at(host, "nics")],
            **keep_only(host, ("resolvedNIC", "hasUsableNetworkValues")),
        }
        for uid, host in details.items()
    }


def addressing_mode(spec: ComputeSpec, hosts: Collection[str]) -> str:
    if not spec.static_ips:
        return "dhcp"
    if not hosts:
        return "unknown"
    static = sum(uid in spec.static_ips for uid in hosts)
    return "static" if static == len(hosts) else "mixed" if static else "dhcp"


def changed_hosts(spec: ComputeSpec, live_spec: Json) -> Iterator[tuple[str, str, FieldPath]]:
    """Yield the UID, the setting and the field of each host whose entry the spec changes."""
    wanted = spec.model_dump(by_alias=True)
    for field, what in ((NIC_SELECTIONS, "NIC selection"), (STATIC_IPS, "static IP")):
        before, after = mapping_at(live_spec, field), wanted[field]
        for uid in sorted({*before, *after}):
            if _without_blanks(before.get(uid)) != _without_blanks(after.get(uid)):
                yield uid, what, ("spec", field, uid)


def _without_blanks(entry: object) -> object:
    if isinstance(entry, dict):
        return {name: value for name, value in entry.items() if value}
    return entry


def entry_warnings(spec: ComputeSpec, status: Json, hosts: Collection[str]) -> Iterator[Finding]:
    """Yield a warning for each entry of the spec that disagrees with what Palette lists."""
    details = mapping_at(status, "edgeHostDetails")
    for field, entries in ((NIC_SELECTIONS, spec.nic_selections), (STATIC_IPS, spec.static_ips)):
        for uid in entries:
            if uid not in hosts:
                message = f"Palette lists no such host{did_you_mean(uid, hosts)}"
                yield Finding(("spec", field, uid), message, "warning")
    for uid, selection in spec.nic_selections.items():
        names = [str(nic.get("name")) for nic in records_at(details, uid, "nics")]
        if names and selection not in names:
            message = f"host {uid} has no NIC {selection}{did_you_mean(selection, names)}"
            yield Finding(("spec", NIC_SELECTIONS, uid), message, "warning")
    holders = {
        str(nic.get("ip")): uid
        for uid in details
        if uid not in spec.static_ips
        for nic in records_at(details, uid, "nics")
    }
    for uid, static in spec.static_ips.items():
        if holder := holders.get(static.ip):
            message = f"host {holder} has this address at present"
            yield Finding(("spec", STATIC_IPS, uid, "ip"), message, "warning")
