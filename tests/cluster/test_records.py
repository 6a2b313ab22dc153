"""What fleetpack keeps in ConfigMaps."""

import msgspec
import pytest

from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.history import load_history, load_pause, update_history
from fleetpack.cluster.inventory import SHARD_ENTRIES, load_inventory, save_inventory
from fleetpack.cluster.lease import Lease
from fleetpack.model.inventory import Inventory, InventoryEntry, Source
from fleetpack.support.errors import NewerFormatError
from fleetpack.support.records import DamagedRecordError
from fleetpack.support.times import now

SOURCE = Source("git.example.com/fleet", "main")


@pytest.fixture
def cluster(sandbox, proxy):
    sandbox.fleet.add_namespace("fleetpack")
    return connect(Connection(proxy.kubeconfig))


def store(sandbox, name, data, labels=None):
    metadata = {"name": name, "namespace": "fleetpack", "labels": labels}
    sandbox.api.create({"kind": "ConfigMap", "metadata": metadata, "data": data})


def test_a_large_inventory_is_sharded_and_a_change_writes_one_shard(cluster, proxy):
    entries = tuple(
        InventoryEntry("VirtualMachineClass", f"{index:05}".ljust(253, "n"), "s" * 63, "u" * 36)
        for index in range(2 * SHARD_ENTRIES + 1)
    )
    save_inventory(cluster, "fleetpack", Inventory(source=SOURCE, entries=entries))
    assert len(proxy.writes) == 3
    proxy.clear()
    smaller = Inventory(source=SOURCE, entries=entries[1:])
    save_inventory(cluster, "fleetpack", smaller)
    assert len(proxy.writes) == 1
    assert load_inventory(cluster, "fleetpack") == smaller


def test_format_1_of_the_inventory_opens(sandbox, cluster):
    text = (
        '{"format":1,"source":{"repo":"git.example.com/fleet","branch":"main","path":"."},'
        '"entries":[{"kind":"Compute","name":"a","namespace":"team","uid":"u1"}]}'
    )
    labels = {"fleetpack.dev/inventory": "true"}
    store(sandbox, "fleetpack-inventory-0", {"record.json": text}, labels)
    entry = InventoryEntry("Compute", "a", "team", "u1")
    assert load_inventory(cluster, "fleetpack") == Inventory(source=SOURCE, entries=(entry,))


@pytest.mark.parametrize(
    ("text", "error"), [('{"format": 2, "moved": 1}', NewerFormatError), ("{", DamagedRecordError)]
)
def test_a_history_that_cannot_be_read_is_not_taken_for_an_empty_one(sandbox, cluster, text, error):
    store(sandbox, "fleetpack-history", {"record.json": text})
    with pytest.raises(error, match="fleetpack/fleetpack-history"):
        load_history(cluster, "fleetpack")


def test_a_config_map_made_with_kubectl_pauses(sandbox, cluster):
    store(sandbox, "fleetpack-pause", {"reason": "incident"})
    pause = load_pause(cluster, "fleetpack")
    assert (pause.reason, pause.active(now())) == ("incident", True)


def test_a_newer_record_on_the_lease_is_refused_and_left_as_it_is(sandbox, cluster, proxy):
    annotations = {"fleetpack.dev/last-pass": '{"format": 2}'}
    metadata = {"name": "fleetpack", "namespace": "fleetpack", "annotations": annotations}
    sandbox.api.create({"kind": "Lease", "metadata": metadata})
    with pytest.raises(NewerFormatError, match="Lease fleetpack/fleetpack has format 2"):
        Lease(cluster, "fleetpack").__enter__()
    assert not proxy.writes


@pytest.mark.parametrize("retry", [True, False])
def test_a_write_whose_reply_is_lost_counts_once(cluster, proxy, retry):
    cluster = cluster if retry else cluster.without_retries()

    def move_one_more(history):
        return msgspec.structs.replace(
            history, moved={**history.moved, str(len(history.moved)): now()}
        )

    for count, method in enumerate(("POST", "PUT"), 1):
        entries = tuple(InventoryEntry("GPUNode", f"n{index}") for index in range(count))
        inventory = Inventory(source=SOURCE, entries=entries)
        first = proxy.on(method, "/configmaps").drop(after_forwarding=True)
        save_inventory(cluster, "fleetpack", inventory)
        second = proxy.on(method, "/configmaps").drop(after_forwarding=True)
        update_history(cluster, "fleetpack", move_one_more)
        assert (first.hits, second.hits) == (1, 1)
        assert load_inventory(cluster, "fleetpack") == inventory
        assert len(load_history(cluster, "fleetpack").moved) == count
