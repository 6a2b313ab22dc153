"""Reads a cluster or a dump, proposes its policies, and writes them if asked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from msgspec import structs

from fleetpack.drains.autoscalers import autoscaled_nodes
from fleetpack.fleet.fleet import Fleet
from fleetpack.kinds.registry import KINDS
from fleetpack.manifests.loader import load_tree
from fleetpack.model.consolidations import Impact
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.rules import ANY_INSTANCE_TYPE, SPOT_SUFFIX
from fleetpack.model.scan import Capacity, Scan
from fleetpack.model.snapshot import Snapshot
from fleetpack.model.usage import Measurements
from fleetpack.planning.needs import needs
from fleetpack.planning.pools import FoundPool, find_pools
from fleetpack.planning.proposals import policy_file
from fleetpack.planning.scan import scan
from fleetpack.planning.usage.gains import with_usage
from fleetpack.run.preview import Inputs, with_origin
from fleetpack.snapshots.files import read_snapshots
from fleetpack.support.errors import UsageError
from fleetpack.support.files import FileEntry
from fleetpack.support.problems import Problem
from fleetpack.support.wording import did_you_mean, listed


@dataclass(frozen=True)
class _Files:
    """A `FileTree` in memory, so that what is planned is what would be written."""

    texts: Mapping[str, str]

    def entries(self) -> Sequence[FileEntry]:
        return [FileEntry(path, len(text.encode())) for path, text in sorted(self.texts.items())]

    def read(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        return ((path, self.texts[path].encode()) for path in paths)


def run_scan(
    inputs: Inputs,
    prices: Mapping[str, Decimal],
    effort: float,
    folder: Path | None = None,
    read_usage: Callable[[], Measurements] | None = None,
) -> Scan:
    """Return the scan of a cluster or a dump, and write its policies into `folder` if given."""
    fleet = Fleet(_read(inputs))
    if fleet.snapshot.missing_pods:
        return _without_figures(fleet, folder)
    pools = find_pools(fleet.nodes, autoscaled_nodes(fleet.snapshot, inputs.cluster))
    desired = load_tree(_Files({_file_name(pool): policy_file(pool, prices) for pool in pools}))
    # These files are not on the disk, and those that --write makes have more lines.
    problems = [structs.replace(each, file="", line=0, column=0) for each in desired.problems]
    if errors := [f"{p.object}: {p.field}: {p.message}" for p in problems if p.severity == "error"]:
        raise UsageError(f"the nodes' labels make no valid policy: {errors[0]}")
    desired = replace(desired, problems=(*problems, *_unused_prices(prices, pools)))
    found = with_origin(scan(pools, desired, fleet, effort), fleet.snapshot)
    if read_usage:
        found = with_usage(found, read_usage(), fleet, pools, desired, effort)
    if folder is None:
        return found
    files = {folder / _file_name(pool): policy_file(pool, prices, found) for pool in pools}
    _create(files)
    return structs.replace(found, written=tuple(map(str, files)))


def _without_figures(fleet: Fleet, folder: Path | None) -> Scan:
    """Return the scan of a dump that lacks pods, in which no node's use is known."""
    snapshot = fleet.snapshot
    if folder:
        raise UsageError(f"nothing was written, as pods are missing: {snapshot.missing_pods}")
    names = tuple(node.node.name for pool in find_pools(fleet.nodes) for node in pool.nodes)
    capacity = Capacity(
        nodes=0, gpus=0, used_milli=0, stranded_milli=0, empty_milli=0, unknown_nodes=names
    )
    found = Scan(
        time=snapshot.time,
        problems=(
            Problem(message=f"pods are missing: {snapshot.missing_pods}", severity="warning"),
        ),
        pools=(),
        capacity=capacity,
        without_downtime=Impact(),
        with_downtime=Impact(),
    )
    return with_origin(found, snapshot)


def _read(inputs: Inputs) -> Snapshot:
    """Return a snapshot as if the cluster had none of our kinds, and no permission were missing."""
    if inputs.cluster is None:
        snapshot = read_snapshots(inputs.snapshots, required=[NODES])
    else:
        from fleetpack.cluster.capture import capture

        # Whatever else a user may not list counts as it does when a dump lacks it.
        wanted = [
            structs.replace(need, optional=need.resource not in (NODES, PODS))
            for need in needs(kinds=())
        ]
        snapshot = capture(inputs.cluster, wanted, namespace=None)
    managed = {kind.resource.key for kind in KINDS}
    return replace(
        snapshot,
        items={key: found for key, found in snapshot.items.items() if key not in managed},
        definitions={},
        inventory=None,
        forbidden=(),
        history=structs.replace(snapshot.history, denied=()),
    )


def _file_name(pool: FoundPool) -> str:
    return f"{pool.name}-policy.yaml"


def _unused_prices(prices: Mapping[str, Decimal], pools: Sequence[FoundPool]) -> Iterator[Problem]:
    found = {kind for pool in pools for kind in pool.instance_types}
    priced = {name.removesuffix(SPOT_SUFFIX) for name in prices}
    for kind in sorted(priced - found - {ANY_INSTANCE_TYPE}):
        message = f'--cost-per-hour: no GPU node is a "{kind}" now{did_you_mean(kind, found)}'
        yield Problem(message=message, severity="warning")


def _create(files: Mapping[Path, str]) -> None:
    """Write all the files or none of them, and never overwrite a file."""
    made: list[Path] = []
    try:
        if taken := [str(path) for path in files if path.is_symlink() or path.exists()]:
            raise UsageError(
                f"scan never overwrites a file, so nothing was written: move {listed(taken, 3)}, "
                "or give --write another folder"
            )
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                made.append(path)
                file.write(text)
    except OSError as error:
        for path in made:
            path.unlink(missing_ok=True)
        why = "it is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write {error.filename or made[-1]}: {why}") from error
