"""Stores the inventory, in shards, since a ConfigMap holds only 1 MiB.

An entry never moves between shards, so a write that stops half-way loses none.
"""

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.records import ConfigMap, read_record, write_record
from fleetpack.model.inventory import INVENTORY_FORMAT, Inventory, InventoryEntry
from fleetpack.model.names import PREFIX
from fleetpack.model.resources import CONFIG_MAPS

_LABEL = PREFIX + "inventory"
_NAME = "fleetpack-inventory-{}"
# Fits even if every entry has the longest name and namespace that Kubernetes allows.
SHARD_ENTRIES = 2000


def load_inventory(cluster: Cluster, namespace: str) -> Inventory | None:
    """Return the objects that fleetpack has applied, or None if it has recorded none yet."""
    shards = [shard for _, shard in _shards(cluster, namespace).values()]
    if not shards:
        return None
    entries = (entry for shard in shards for entry in shard.entries)
    return Inventory(source=shards[0].source, entries=tuple(sorted(entries, key=lambda e: e.ref)))


def save_inventory(cluster: Cluster, namespace: str, inventory: Inventory) -> None:
    """Store the inventory, writing only the shards that have changed."""
    stored = _shards(cluster, namespace)
    unplaced = {entry.ref: entry for entry in inventory.entries}
    contents: dict[str, list[InventoryEntry]] = {
        name: [unplaced.pop(entry.ref) for entry in shard.entries if entry.ref in unplaced]
        for name, (_, shard) in stored.items()
    }
    waiting, number = list(unplaced.values()), 0
    while waiting or not contents:
        entries = contents.setdefault(_NAME.format(number), [])
        room = max(0, SHARD_ENTRIES - len(entries))
        entries += waiting[:room]
        waiting, number = waiting[room:], number + 1

    # The first shard names the source, so it goes last: an adoption is then all or nothing.
    for name in sorted(contents, reverse=True):
        shard = msgspec.structs.replace(inventory, entries=tuple(contents[name]))
        previous, before = stored.get(name, (None, None))
        if shard != before:
            write_record(
                cluster, Target(CONFIG_MAPS, name, namespace), shard, previous, {_LABEL: "true"}
            )


def _shards(cluster: Cluster, namespace: str) -> dict[str, tuple[ConfigMap, Inventory]]:
    found = cluster.list(Target(CONFIG_MAPS, namespace=namespace), ConfigMap, labelSelector=_LABEL)
    return {
        stored.metadata.name: (stored, read_record(stored, Inventory, INVENTORY_FORMAT))
        for stored in sorted(found.items, key=lambda stored: stored.metadata.name)
    }
