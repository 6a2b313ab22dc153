"""Binding pods, and keeping one reservation pod for each shared card."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from typing import Literal

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.kai import reservations
from fleetpack.sandbox.kai.queues import Accounts, Queue, Queues
from fleetpack.sandbox.kai.reservations import groups_of, is_reservation
from fleetpack.sandbox.kai.scoring import Host, Landing, UnschedulableError, choose
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.stand_in import StandIn

# Keys of the queue: a scheduling cycle, or one of the other two with a card's group after it.
CYCLE = "cycle"
SHARER_LEFT = "sharer-left/"
RESERVATION_LOST = "reservation-lost/"


Placement = Literal["binpack", "spread"]


class Kai(StandIn):
    is_real = False
    placement: Placement = "binpack"
    hesitation = 0.0
    """Seconds for which each new pod is marked Unschedulable although it has room."""

    def __init__(self, api: Api, pods: Mirror, nodes: Mirror, queues: Queues) -> None:
        super().__init__(threads=1)
        self._queues = queues
        self._arrived: dict[str, float] = {}
        # Pods whose node is chosen, as they will be once their card's reservation has started.
        self._promised: dict[str, Json] = {}
        # Pods of this cycle that wait for a termination on a node. They hold their quota.
        self._in_line: list[tuple[Json, Json]] = []
        self._api = api
        self._pods = pods
        self._nodes = nodes
        self._waiting: dict[str, Json] = {}
        self._released: set[str] = set()
        self._known_hosts: dict[str, Host] = {}
        pods.listen(self._on_pod)
        nodes.listen(lambda _before, _after: self._wake())

    def set_queue(self, queue: Queue) -> None:
        self._queues.put(queue)
        self._wake()

    @contextmanager
    def staging(self, *, bulk: bool = False) -> Iterator[None]:
        """Pause the stand-in while the block places pods in `bulk`. A few don't disturb it."""
        with self.paused() if bulk else nullcontext():
            yield

    def reset(self) -> None:
        self.placement, self.hesitation = "binpack", 0
        self._promised.clear()

    def reconnect(self) -> None:
        """Do nothing, since the stand-in's watches reconnect by themselves."""

    def work(self, key: str) -> None:
        if key == CYCLE:
            self._run_cycle()
        elif key.startswith(SHARER_LEFT):
            self._release_if_unused(key.removeprefix(SHARER_LEFT))
        else:
            self._delete_sharers(key.removeprefix(RESERVATION_LOST))

    def _on_pod(self, before: Json | None, pod: Json | None) -> None:
        if pod and _awaits_us(pod):
            self._arrived.setdefault(pod["metadata"]["uid"], time.monotonic())
            self._waiting[pod["metadata"]["uid"]] = pod
        elif before:
            self._waiting.pop(before["metadata"]["uid"], None)
            self._arrived.pop(before["metadata"]["uid"], None)
            if before["metadata"]["uid"] in self._promised:
                self.enqueue(CYCLE)
            if _holds_room(before) and not (pod and _holds_room(pod)):
                self._on_departure(before)
        self._wake()

    def _on_departure(self, pod: Json) -> None:
        if pod["metadata"]["uid"] in self._released:
            self._released.remove(pod["metadata"]["uid"])
            return
        for group in groups_of(pod):
            self.enqueue((RESERVATION_LOST if is_reservation(pod) else SHARER_LEFT) + group)

    def _wake(self) -> None:
        if self._waiting:
            self.enqueue(CYCLE, 0.01)  # a burst of changes makes one cycle

    def _run_cycle(self) -> None:
        for uid in self._promised.keys() - self._waiting.keys():
            self._withdraw(uid)
        self._in_line.clear()
        for pod in sorted(self._waiting.copy().values(), key=self._queue_order):
            uid = pod["metadata"]["uid"]
            if self._paused:
                self.enqueue(CYCLE)
                return
            if uid in self._waiting and uid not in self._promised:
                self._schedule(pod)
            if uid in self._promised:
                self._bind_if_reserved(self._promised[uid])

    def _queue_order(self, pod: Json) -> tuple[int, float]:
        return -pod["spec"].get("priority", 0), self._arrived.get(pod["metadata"]["uid"], 0)

    def _schedule(self, pod: Json) -> None:
        hosts = self._hosts()
        placed = ((other, host.node) for host in hosts for other in host.pods)
        accounts = Accounts(self._queues.by_name, chain(placed, self._in_line))
        if objection := accounts.objection(pod) or self._hesitate(pod):
            self._mark_unschedulable(pod, objection)
            return
        try:
            landing = self._choose(pod, hosts)
        except UnschedulableError as error:
            if not self._reclaim(pod, hosts, accounts):
                self._mark_unschedulable(pod, str(error))
            return
        if objection := accounts.objection(pod, landing.host.node):
            self._mark_unschedulable(pod, objection)
        elif landing.cards is not None and self._is_current(landing.host):
            self._promise(pod, landing.host.name, landing.cards)
        else:  # the awaited change starts another cycle
            self._in_line.append((pod, landing.host.node))

    def _hesitate(self, pod: Json) -> str | None:
        left = self._arrived.get(pod["metadata"]["uid"], 0) + self.hesitation - time.monotonic()
        if left <= 0:
            return None
        self.enqueue(CYCLE, left)
        return "Unable to schedule pod"

    def _reclaim(self, pod: Json, hosts: Sequence[Host], accounts: Accounts) -> bool:
        """Delete one pod of another queue to make room. Budgets and opt-outs don't stop KAI."""
        for host in hosts:
            for victim in (other for other in host.pods if accounts.may_reclaim(pod, other)):
                with suppress(UnschedulableError):
                    self._choose(pod, [Host(host.node, [p for p in host.pods if p is not victim])])
                    self._api.delete_pod(victim)
                    return True
        return False

    def _choose(self, pod: Json, hosts: Sequence[Host]) -> Landing:
        namespace_labels = {
            namespace["metadata"]["name"]: namespace["metadata"].get("labels", {})
            for namespace in self._api.list("Namespace")
        }
        return choose(
            pod,
            hosts,
            spread=self.placement == "spread",
            volume_selectors=self._volume_selectors(pod),
            namespace_labels=namespace_labels,
        )

    def _placed(self) -> list[Json]:
        pods = (self._promised.get(pod["metadata"]["uid"], pod) for pod in self._pods.all())
        return list(filter(_holds_room, pods))

    def _hosts(self) -> list[Host]:
        residents = defaultdict(list)
        for pod in self._placed():
            residents[pod["spec"]["nodeName"]].append(pod)
        hosts = {}
        for node in self._nodes.all():
            host = Host(node, residents[node["metadata"]["name"]])
            # An unchanged host keeps the sums that it has worked out.
            known = self._known_hosts.get(host.name)
            hosts[host.name] = known if known and known == host else host
        self._known_hosts = hosts
        return list(hosts.values())

    def _volume_selectors(self, pod: Json) -> list[Json]:
        selectors = []
        for volume in pod["spec"].get("volumes", ()):
            if not (name := volume.get("persistentVolumeClaim", {}).get("claimName")):
                continue
            claim = self._api.find("PersistentVolumeClaim", name, pod["metadata"]["namespace"])
            bound = claim and claim["spec"].get("volumeName")
            if not bound or not (disk := self._api.find("PersistentVolume", bound)):
                self.enqueue(CYCLE, 0.5)  # claims are not watched
                raise UnschedulableError(f"persistentvolumeclaim {name} is not bound")
            if required := disk["spec"].get("nodeAffinity", {}).get("required"):
                selectors.append(required)
        return selectors

    def _promise(self, pod: Json, node: str, cards: Sequence[str | None]) -> None:
        groups = [group or self._open_card(node) for group in cards]
        labels = pod["metadata"].get("labels", {})
        kept = {key: value for key, value in labels.items() if not reservations.is_group_label(key)}
        self._promised[pod["metadata"]["uid"]] = pod | {
            "metadata": pod["metadata"] | {"labels": kept | reservations.group_labels(groups)},
            "spec": pod["spec"] | {"nodeName": node},
        }

    def _withdraw(self, uid: str) -> None:
        for group in groups_of(self._promised.pop(uid)):
            self.enqueue(SHARER_LEFT + group)

    def _bind_if_reserved(self, promised: Json) -> None:
        name, namespace, uid = (promised["metadata"][key] for key in ("name", "namespace", "uid"))
        groups = groups_of(promised)
        holders = [pod for group in groups for pod in self._members(group) if is_reservation(pod)]
        if len(holders) < len(groups):
            self._withdraw(uid)
            self.enqueue(CYCLE)
            return
        if any(holder["status"]["phase"] != "Running" for holder in holders):
            return
        if groups:
            stale = filter(reservations.is_group_label, _labels(self._pods.get(uid) or promised))
            labels = dict.fromkeys(stale) | reservations.group_labels(groups)
            patch = {"metadata": {"labels": labels}}
            self._api.patch("Pod", name, patch, namespace, manager="kai-binder")
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, "uid": uid},
            "target": {"kind": "Node", "name": promised["spec"]["nodeName"]},
        }
        self._api.request("POST", self._api.path("Pod", name, namespace, "binding"), binding)
        self._pods.catch_up(lambda: uid not in self._waiting)
        self._withdraw(uid)

    def _is_current(self, host: Host) -> bool:
        """Return whether our copy of the node is the API server's latest.

        Pods and nodes come by separate watches, so a taint could lag behind an eviction.
        """
        node = self._api.get("Node", host.name)
        return bool(node["metadata"]["resourceVersion"] == host.node["metadata"]["resourceVersion"])

    def _open_card(self, node: str) -> str:
        group = str(uuid.uuid4())
        self._api.create_if_missing(
            {"kind": "Namespace", "metadata": {"name": reservations.NAMESPACE}}
        )
        uid = self._api.create(reservations.reservation_pod(node, group))["metadata"]["uid"]
        self._pods.catch_up(lambda: self._pods.get(uid) is not None)
        self.enqueue(SHARER_LEFT + group)  # frees the card again if the binding fails
        return group

    def _mark_unschedulable(self, pod: Json, message: str) -> None:
        metadata = pod["metadata"]
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": message,
            "lastTransitionTime": metadata["creationTimestamp"],
        }
        if not any(condition.items() <= c.items() for c in pod["status"].get("conditions", ())):
            patch = {
                "metadata": {"resourceVersion": metadata["resourceVersion"]},
                "status": {"conditions": [condition]},
            }
            self._api.patch(
                "Pod", metadata["name"], patch, metadata["namespace"], subresource="status"
            )

    def _release_if_unused(self, group: str) -> None:
        members = self._members(group)
        if all(map(is_reservation, members)):
            for pod in members:
                self._released.add(pod["metadata"]["uid"])
                self._api.delete_pod(pod, grace=0)

    def _delete_sharers(self, group: str) -> None:
        members = self._members(group)
        if not any(map(is_reservation, members)):
            for pod in members:
                if pod["metadata"]["uid"] not in self._promised:
                    self._api.delete_pod(pod)

    def _members(self, group: str) -> list[Json]:
        return [pod for pod in self._placed() if group in groups_of(pod)]


def _labels(pod: Json) -> list[str]:
    return list(pod["metadata"].get("labels", ()))


def _holds_room(pod: Json) -> bool:
    return "nodeName" in pod["spec"] and pod["status"]["phase"] not in ("Succeeded", "Failed")


def _awaits_us(pod: Json) -> bool:
    spec = pod["spec"]
    return spec["schedulerName"] == reservations.SCHEDULER_NAME and not (
        spec.get("nodeName")
        or spec.get("schedulingGates")
        or "deletionTimestamp" in pod["metadata"]
    )
