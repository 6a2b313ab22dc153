"""What the teams do in a day: demand starts at its peak, falls by half, and comes back."""

import math
import random
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.errors import ApiError
from fleetpack.sandbox.kubelet import READY_DELAY, STOP_DELAY
from fleetpack.sandbox.workload import PodShape

WHOLE_GPUS = {1: 55, 2: 30, 4: 15}  # a pod's GPUs, with how many pods in a hundred ask for that
FRACTIONS = {0.25: 35, 0.5: 40, 0.75: 10, 1: 15}
POD_DELAYS = {READY_DELAY: "80", STOP_DELAY: "20"}
KEEP = {"karpenter.sh/do-not-disrupt": "true"}


@dataclass(frozen=True)
class Event:
    at: float  # seconds on the clock; the events at 0 make the cluster's first state
    verb: Literal["deploy", "scale", "roll", "retire", "start-job", "end-job"]
    name: str
    gpus: float = 0
    replicas: int = 0
    has_budget: bool = False


@dataclass(frozen=True)
class Day:
    seed: int = 1
    seconds: float = 6000
    services: int = 20  # those that scale; there are half as many again with one replica
    fractions: bool = False  # the pods ask KAI for shares of a card

    def events(self) -> list[Event]:
        dice = random.Random(self.seed)
        events = [event for n in range(self.services) for event in self._scaling(dice, n)]
        for number in range(self.services * 3 // 2):
            events += self._only_replica(dice, number)
        retired = {event.name for event in events if event.verb == "retire"}
        lasting = [event.name for event in events if event.at == 0 and event.name not in retired]
        for name in dice.sample(lasting, self.services // 5):
            events.append(Event(self._between(dice, 0.05, 0.9), "roll", name))
        for number in range(self.services * 3 // 10):
            start, name = self._between(dice, 0.02, 0.8), f"job-{number}"
            events.append(Event(start, "start-job", name, self._size(dice)))
            events.append(Event(start + self._between(dice, 0.09, 0.2), "end-job", name))
        return sorted(events, key=lambda event: event.at)

    def _scaling(self, dice: random.Random, number: int) -> list[Event]:
        """Return the events of a service whose replicas follow the day, as under an HPA."""
        name, gpus = f"service-{number}", self._size(dice)
        peak = dice.randint(3, 4 if gpus == 4 else 8)
        trough, lead = max(2, peak * dice.uniform(0.2, 0.45)), dice.gauss(0, 0.07)
        events, at = [], 0.0
        while at < self.seconds:
            demand = math.cos(math.pi * (at / self.seconds + lead)) ** 2
            replicas = max(2, round(dice.gauss(trough + (peak - trough) * demand, 0.3)))
            if not events:
                events.append(Event(0, "deploy", name, gpus, replicas, number % 2 == 1))
            elif replicas != events[-1].replicas:
                events.append(Event(at, "scale", name, replicas=replicas))
            at += dice.uniform(300, 700)
        return events

    def _only_replica(self, dice: random.Random, number: int) -> list[Event]:
        """Of every 15 such models, 7 stay, 4 are retired early and 4 are deployed late."""
        name, fate = f"model-{number}", number * 4 % 15
        born = self._between(dice, 0.45, 0.9) if fate >= 11 else 0
        events = [Event(born, "deploy", name, self._size(dice), 1, number % 5 == 0)]
        if 7 <= fate < 11:
            events.append(Event(self._between(dice, 0.05, 0.5), "retire", name))
        return events

    def _size(self, dice: random.Random) -> float:
        sizes = FRACTIONS if self.fractions else WHOLE_GPUS
        return dice.choices(list(sizes), list(sizes.values()))[0]

    def _between(self, dice: random.Random, earliest: float, latest: float) -> float:
        return dice.uniform(earliest, latest) * self.seconds


@dataclass(frozen=True)
class Teams:
    """Carries out the events on a cluster."""

    api: Api
    scheduler: str
    keep_only_replicas: bool = False  # they carry Karpenter's do-not-disrupt

    def do(self, event: Event) -> None:
        api, name = self.api, event.name
        match event.verb:
            case "deploy":
                self._deploy(event)
            case "scale":
                api.patch("Deployment", name, {"spec": {"replicas": event.replicas}})
            case "roll":
                template = {"metadata": {"annotations": {"example.com/version": "2"}}}
                api.patch("Deployment", name, {"spec": {"template": template}})
            case "retire":
                api.delete("Deployment", name)
                with suppress(ApiError):  # it may have none
                    api.delete("PodDisruptionBudget", name)
            case "start-job":
                template = self._template(event, KEEP)
                template["spec"]["restartPolicy"] = "Never"
                self._create("batch/v1", "Job", name, {"template": template})
            case "end-job":
                for pod in api.list("Pod", "default", labels=f"app={name}"):
                    done = {"status": {"phase": "Succeeded"}}
                    api.patch("Pod", pod["metadata"]["name"], done, subresource="status")

    def _deploy(self, event: Event) -> None:
        is_alone = event.replicas == 1
        template = self._template(event, KEEP if is_alone and self.keep_only_replicas else {})
        selector = {"selector": {"matchLabels": {"app": event.name}}}
        spec = selector | {"replicas": event.replicas, "template": template}
        self._create("apps/v1", "Deployment", event.name, spec)
        if event.has_budget:
            rule = {"minAvailable" if is_alone else "maxUnavailable": 1}
            self._create("policy/v1", "PodDisruptionBudget", event.name, selector | rule)

    def _template(self, event: Event, annotations: dict[str, str]) -> Json:
        share = {"fraction": event.gpus} if event.gpus < 1 else {"gpus": int(event.gpus)}
        template = PodShape(
            **share,
            cpu=f"{6000 * event.gpus:.0f}m",
            memory=f"{24 * event.gpus:.0f}Gi",
            scheduler=self.scheduler,
            annotations=POD_DELAYS | annotations,
        ).template(event.name)
        template["spec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 8000}}
        return template

    def _create(self, version: str, kind: str, name: str, spec: Json) -> None:
        self.api.create(
            {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        )
