"""The metrics' current values. They can be read back, so a file's counters outlast a run."""

import logging
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from fleetpack.run.metrics.catalog import METRICS, Metric
from fleetpack.support.files import save_file

log = logging.getLogger(__name__)

Series = Mapping[tuple[str, ...], float]  # by the values of the metric's labels


class Store(Collector):
    """The current value of every series. The server's thread may read while a pass writes."""

    def __init__(self) -> None:
        self._series: dict[Metric, dict[tuple[str, ...], float]] = {m: {} for m in METRICS}
        self._lock = threading.Lock()

    def get(self, metric: Metric, *labels: str) -> float:
        return self._series[metric].get(labels, 0.0)

    def set(self, metric: Metric, value: float) -> None:
        self.replace(metric, {(): value})

    def replace(self, metric: Metric, series: Series) -> None:
        with self._lock:
            self._series[metric] = dict(series)

    def add(self, metric: Metric, amount: float, *labels: str) -> None:
        with self._lock:
            self._series[metric][labels] = self.get(metric, *labels) + amount

    def collect(self) -> Iterator[CounterMetricFamily | GaugeMetricFamily]:
        with self._lock:
            values = {metric: sorted(series.items()) for metric, series in self._series.items()}
        for metric, series in values.items():
            kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
            family = kind(metric.name, metric.help, labels=metric.labels)
            for labels, value in series:
                family.add_metric(labels, value)
            yield family

    def registry(self, *, process: bool = False) -> CollectorRegistry:
        """Return a registry of these metrics and, with `process`, of this process's own."""
        registry = CollectorRegistry()
        registry.register(self)
        if process:
            ProcessCollector(registry=registry)
        return registry

    def save(self, path: Path) -> None:
        save_file(path, generate_latest(self.registry()))

    def load(self, path: Path) -> None:
        """Take up the values in a file that an earlier run saved, so that counters go on."""
        by_name = {metric.name: metric for metric in METRICS}
        try:
            text = path.read_text() if path.is_file() else ""
            samples = [s for f in text_string_to_metric_families(text) for s in f.samples]
        except (OSError, ValueError, IndexError) as error:
            log.warning("the counters start afresh, since %s is unreadable: %s", path, error)
            return
        for sample in samples:
            metric = by_name.get(sample.name)
            if metric and sample.labels.keys() == set(metric.labels):
                self.add(metric, sample.value, *(sample.labels[name] for name in metric.labels))
