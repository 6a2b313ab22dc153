"""Pools that one drain tidies, and `--watch` in a thread."""

import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest

from fleetpack.cluster.connection import Connection, connect
from fleetpack.git.repository import Repository
from fleetpack.run.metrics import catalog
from fleetpack.run.metrics.recorder import Recorder
from fleetpack.run.options import PassOptions
from fleetpack.run.watch.loop import Watch, WatchSettings
from tests.support.objects import POOL_LABEL


@pytest.fixture
def add_pool(cluster):
    """Adds NAME-busy, which has room, and NAME-idle, which runs the Deployment NAME-web.

    With `blocked`, an ownerless pod keeps NAME-idle until the function that is returned is called.
    """

    def add(name="a", replicas=1, blocked=False):
        cluster.fleet.add_node(f"{name}-busy", gpus=4, pool=name)
        cluster.fleet.add_node(f"{name}-idle", gpus=2, pool=name)
        cluster.fleet.add_pod(f"{name}-anchor", f"{name}-busy", gpus=2)
        if blocked:
            cluster.fleet.add_pod(f"{name}-blocker", f"{name}-idle")
        shape = {"fraction": "0.2", "spec": {"nodeSelector": {POOL_LABEL: name}}}
        cluster.fleet.add_deployment(f"{name}-web", [f"{name}-idle"] * replicas, **shape)
        return lambda: cluster.api.delete("Pod", f"{name}-blocker", grace=0)

    return add


class Replica:
    def __init__(self, cluster, watch, metrics):
        self.health, self.metric = watch.health, metrics.store.get
        self.stop = threading.Event()
        self._wait_until = cluster.wait_until
        self._thread = threading.Thread(target=watch.run, args=(self.stop,), daemon=True)
        self._thread.start()

    def passes(self, result="succeeded"):
        return self.metric(catalog.PASSES, result)

    def wait_for_passes(self, count, result="succeeded"):
        self._wait_until(lambda: self.passes(result) >= count, f"{count} passes to have {result}")

    def close(self):
        self.stop.set()
        self._thread.join(60)
        assert not self._thread.is_alive()


@pytest.fixture
def watch(cluster, repo, proxy):
    """Starts a replica behind `proxy`. By default nothing but Git and the policies times a pass."""
    with ExitStack() as cleanup:

        def start(options=None, **settings):
            usual = {"poll_interval": timedelta(seconds=0.1), "resync_interval": timedelta(hours=1)}
            options = options or PassOptions()
            metrics = Recorder(options.drain)
            repository = cleanup.enter_context(Repository(repo.url))
            client = connect(Connection(proxy.kubeconfig))
            loop = Watch(client, repository, options, WatchSettings(**usual | settings), metrics)
            replica = Replica(cluster, loop, metrics)
            cleanup.callback(replica.close)
            return replica

        yield start
