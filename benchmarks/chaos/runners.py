"""fleetpack processes that are killed and started again, each behind a proxy that fails them."""

import math
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tests.support.proxy import Proxy, Request, Rule

# The share of requests that fail, with how often a spell of a few seconds has that share.
WEATHER = {0.03: 4, 0.15: 5, 0.35: 1, 1.0: 0.15}
SIGNAL_AT_A_WRITE = 0.015
SIGNAL_AT_A_STEP = 0.003
_DRAIN_WRITES = ("/nodes/", "/pods", "/fleetpack-history")


class Runner:
    """Keeps a fleetpack process running, with a gap of up to `longest_gap` s after each end."""

    def __init__(
        self, command: Sequence[str], proxy: Proxy, log: Path, seed: str, longest_gap: float = 0
    ) -> None:
        self._longest_gap = longest_gap
        self._next_start: float | None = 0.0  # None while a process runs
        self._command = [*command, f"--kubeconfig={proxy.kubeconfig}"]
        self._proxy, self._log = proxy, log
        self._random = random.Random(seed)
        self._process: subprocess.Popen | None = None
        self._lock = threading.Lock()
        self._failing = 0.0
        self._spell_ends = 0.0
        self._signals: Counter[str] = Counter()
        self._rules: list[tuple[str, Rule]] = []
        self._add_rules()

    @property
    def faults(self) -> Counter[str]:
        faults = self._signals.copy()
        for kind, rule in self._rules:
            faults[kind] += rule.hits
        return faults

    @property
    def requests(self) -> int:
        return len(self._proxy.requests)

    @property
    def is_resting(self) -> bool:
        return self._next_start is not None

    def keep_running(self) -> None:
        if time.monotonic() > self._spell_ends:
            [self._failing] = self._random.choices(list(WEATHER), list(WEATHER.values()))
            self._spell_ends = time.monotonic() + self._random.uniform(1, 4)
        if self._process and self._next_start is None and self._process.poll() is not None:
            self._next_start = time.monotonic() + self._random.uniform(0, self._longest_gap)
        if self._next_start is not None and time.monotonic() >= self._next_start:
            self._next_start = None
            with self._log.open("ab") as log:
                self._process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def calm(self) -> None:
        self._failing, self._spell_ends = 0, math.inf

    def step(self) -> None:
        if self._random.random() < SIGNAL_AT_A_STEP:
            self._signal()
        elif self._random.random() < self._failing / 4:
            self._proxy.cut_watches()
            self._signals["cut watches"] += 1

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def deleted_pods(self) -> list[str]:
        """Return the workload pods that fleetpack asked to delete, which it must never do."""
        return [request.path for request in self._proxy.seen("DELETE", "/namespaces/default/pods")]

    def _add_rules(self) -> None:
        def is_fatal(request: Request) -> bool:
            is_drain_write = request.is_write and any(p in request.path for p in _DRAIN_WRITES)
            is_exposed = is_drain_write and self._failing > 0
            return is_exposed and self._random.random() < SIGNAL_AT_A_WRITE / 2

        self._proxy.on(where=is_fatal, times=None).before(lambda _: self._signal())
        self._proxy.on(where=is_fatal, times=None).after(lambda _: self._signal())
        # Each kind of fault, with its chance of being the one among those that are left.
        self._fault("API errors", 1 / 7).fail(500)
        self._fault("API errors", 1 / 6).fail(503)
        self._fault("API errors", 1 / 5).fail(429)
        self._fault("dropped requests", 1 / 4).drop()
        self._fault("lost replies", 1 / 3).drop(after_forwarding=True)
        self._fault("lost replies", 1 / 2).fail(504).after_forwarding()
        self._fault("slow replies", 1).after(lambda _: time.sleep(0.2))

    def _fault(self, kind: str, chance: float) -> Rule:
        def strikes(request: Request) -> bool:
            if not hasattr(request, "will_fail"):
                request.will_fail = self._random.random() < self._failing
            return request.will_fail and self._random.random() < chance

        rule = self._proxy.on(where=strikes, times=None)
        self._rules.append((kind, rule))
        return rule

    def _signal(self) -> None:
        with self._lock:
            if self._process and self._process.poll() is None:
                chosen = self._random.choice([signal.SIGKILL, signal.SIGTERM])
                self._process.send_signal(chosen)
                self._signals["signals"] += 1
                with self._log.open("a") as log:
                    log.write(f"{time.strftime('%H:%M:%S')} chaos: {chosen.name}\n")
