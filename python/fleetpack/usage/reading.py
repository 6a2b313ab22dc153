"""Asks Prometheus for each pod's hourly peaks and means, and folds them into `Measurements`.

Each query covers one day. That keeps it far below the limits on points, samples and time however
long the period is, and lets us drop each answer once it is folded in.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from fleetpack.model.usage import MeasuredUse, Measurements
from fleetpack.support.wording import counted, listed
from fleetpack.usage import exporters
from fleetpack.usage.exporters import Consumer, Query
from fleetpack.usage.prometheus import Prometheus, PrometheusError, Series

Progress = Callable[[int, int], None]  # is told the queries that are done, and their total

_HOUR = 3600
_HOURS_IN_A_QUERY = 24
_QUERIES_AT_ONCE = 3  # of the 20 that a server allows: its dashboards and alerts come first


def read_usage(
    server: Prometheus, hours: int, now: datetime, progress: Progress = lambda *_: None
) -> Measurements:
    """Return the use of the last `hours` hours. A fault of the server's becomes a warning."""
    end = int(now.timestamp())
    try:
        names = server.metric_names(exporters.ANY_NAME, end - hours * _HOUR, end)
        cards = _read_cards(server, list(exporters.queries(names)), hours, end, progress)
    except PrometheusError as error:
        warning = f"cannot read measured use from Prometheus at {server.url}: {error}"
        return Measurements(hours=hours, warnings=(warning,), complete=False)
    remarks = [*exporters.absent_metrics(names), *_gaps(cards, hours)]
    if server.warnings:
        remarks.insert(0, f"its answer is partial: {listed(sorted(set(server.warnings)), 2)}")
    return Measurements(
        hours=hours,
        cards=cards,
        warnings=tuple(f"Prometheus at {server.url}: {remark}" for remark in remarks),
        complete=not server.warnings,
    )


def _read_cards(
    server: Prometheus, queries: Sequence[Query], hours: int, end: int, progress: Progress
) -> list[MeasuredUse]:
    def ask(work: tuple[Query, int]) -> list[Series]:
        query, newest = work
        oldest = min(newest + _HOURS_IN_A_QUERY, hours) - 1
        return server.query_range(query.promql, end - oldest * _HOUR, end - newest * _HOUR, _HOUR)

    days = range(0, hours, _HOURS_IN_A_QUERY)
    works = [(query, newest) for newest in reversed(days) for query in queries]
    tally = _Tally(end, hours)
    pool = ThreadPoolExecutor(_QUERIES_AT_ONCE)
    try:
        for done, ((query, _), answer) in enumerate(zip(works, pool.map(ask, works), strict=True)):
            tally.add(query, answer)
            progress(done + 1, len(works))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return tally.cards()


class _Tally:
    """Keeps a few figures for each container and card. Answers must come oldest first."""

    def __init__(self, end: int, hours: int) -> None:
        self._end, self._hours = end, hours
        self._uses: dict[Consumer, MeasuredUse] = {}
        self._means: dict[Consumer, tuple[float, int]] = {}  # their sum and number

    def add(self, query: Query, answer: Iterable[Series]) -> None:
        for series in answer:
            consumer = exporters.consumer_of(query.metric, series.metric)
            values, hours = self._points(series, query.metric.scale)
            if consumer is None or not values:
                continue
            use = self._uses.get(consumer) or self._new(consumer)
            if query.is_mean:
                total, count = self._means.get(consumer, (0, 0))
                self._means[consumer] = total + sum(values), count + len(values)
            elif query.metric.measures == "activity":
                use.activity_hours |= hours
                use.peak_activity = max(use.peak_activity, *values)
            else:
                settled = values if use.memory_hours else values[1:]  # a model loads at the start
                if use.least_memory is not None:
                    settled = [*settled, use.least_memory]
                use.least_memory = min(settled, default=None)
                use.memory_hours |= hours
                use.peak_memory = max(use.peak_memory, *values)

    def cards(self) -> list[MeasuredUse]:
        for consumer, (total, count) in self._means.items():
            self._uses[consumer].mean_activity = total / count
        # HAMi calls its percentage a ratio. Should a release make it one, nothing must look idle.
        of_hami = [use for use in self._uses.values() if use.exporter == "hami"]
        if all(use.peak_activity <= exporters.HAMI_ACTIVITY.scale for use in of_hami):
            for use in of_hami:
                use.peak_activity /= exporters.HAMI_ACTIVITY.scale
                use.mean_activity /= exporters.HAMI_ACTIVITY.scale
        return list(self._uses.values())

    def _points(self, series: Series, scale: float) -> tuple[list[float], int]:
        """Return the series' real values, and the set of the hours that have one."""
        values, hours = [], 0
        for time, text in series.values:
            try:
                value = float(text)
            except ValueError:
                raise PrometheusError("its answer holds a value that is no number") from None
            # A query frontend may shift the steps to whole hours.
            hours_ago = int((self._end - time) // _HOUR)
            if 0 <= value < math.inf and 0 <= hours_ago <= self._hours:
                values.append(value * scale)
                hours |= 1 << min(hours_ago, self._hours - 1)
        return values, hours

    def _new(self, consumer: Consumer) -> MeasuredUse:
        use = self._uses[consumer] = MeasuredUse(
            exporter=consumer.exporter,
            cluster=consumer.cluster,
            namespace=consumer.namespace,
            pod=consumer.pod,
            card=consumer.card,
            shared=consumer.shared,
        )
        return use


def _gaps(cards: Sequence[MeasuredUse], hours: int) -> Iterator[str]:
    """Say what is missing of the period. Retention and Mimir's lookback limit both cut silently."""
    covered = 0
    for use in cards:
        covered |= use.activity_hours | use.memory_hours
    if not covered:
        yield f"it has no metric of {listed(list(exporters.TITLES.values()))} in that period"
        return
    reach = covered.bit_length()
    if reach < hours:
        yield (
            f"its GPU metrics go back only {counted(reach, 'hour')} of the {hours:,} asked for; "
            f"to judge by those, give --since {reach}h"
        )
    if missing := reach - covered.bit_count():
        yield f"it has no GPU metric for {missing:,} of the last {counted(reach, 'hour')}"
