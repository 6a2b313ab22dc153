"""How long an emptied node stays closed depends on the autoscaler that will remove it."""

from datetime import timedelta

from fleetpack.cluster.connection import Connection, connect
from fleetpack.drains.autoscalers import Autoscalers
from tests.drains.scenes import rules
from tests.support.objects import node, pod, snapshot

STATUS = {"name": "cluster-autoscaler-status", "namespace": "kube-system"}


def test_the_hold_follows_the_autoscaler_that_is_found_unless_the_policy_sets_it(sandbox):
    def minutes(*documents, labels=None, **options):
        cluster = snapshot(node("n", labels=labels), *documents)
        found = Autoscalers(connect(Connection(sandbox.kubeconfig)))
        return found.hold_for("n", rules(**options), cluster) / timedelta(minutes=1)

    its_pod = pod("ca", "n", labels={"app.kubernetes.io/name": "aws-cluster-autoscaler"})
    assert (minutes(), minutes(its_pod)) == (0, 15)
    sandbox.api.create({"kind": "ConfigMap", "metadata": STATUS})
    assert minutes() == 15
    assert minutes(labels={"karpenter.sh/nodepool": "gpu"}) == 0
    assert minutes(hold_drained=timedelta(0)) == 0
    sandbox.api.delete("ConfigMap", STATUS["name"], STATUS["namespace"])
