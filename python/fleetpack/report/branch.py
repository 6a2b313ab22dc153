"""Works out which files of the report branch a pass has to change, if any."""

import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from fleetpack.model.consolidations import Consolidation
from fleetpack.model.layouts import Layouts
from fleetpack.model.outcome import Outcome
from fleetpack.report.commits import commit_message
from fleetpack.report.fingerprints import Fingerprints, fingerprints
from fleetpack.report.front_page import (
    CHART,
    FOLDER_PAGE,
    ROOT_PAGE,
    ClusterReport,
    front_page,
    is_ours,
)
from fleetpack.report.ledger import LEDGER_FILE, Ledger, Pools, ledger_path
from fleetpack.report.move_log import MOVE_LOG_FILE, MoveLog, paths_of, recent_paths
from fleetpack.report.output import to_json
from fleetpack.report.readme import SIGNATURE, has_picture, picture_path, readme
from fleetpack.report.savings_meter import LONGEST_SILENCE, METER_FILE, POOLS_FILE, Meter
from fleetpack.report.status_files import status_files
from fleetpack.report.stored import Header, Report, Summary, decode, new_report
from fleetpack.report.svg import pool_svg
from fleetpack.support.errors import NewerFormatError, UsageError
from fleetpack.support.files import FileTree
from fleetpack.support.records import DamagedRecordError
from fleetpack.support.redaction import fingerprint

_REPORT = "report.json"
_README = "README.md"
_PICTURE = re.compile(r"pools/[^/]+\.svg")
_REPORTED = re.compile(rf"clusters/([^/]+)/(report\.json|{LEDGER_FILE.pattern})")
_CLUSTER_NAME = re.compile(r"[A-Za-z0-9]([\w.-]{0,98}[A-Za-z0-9])?", re.ASCII)


def report_folder(cluster: str) -> str:
    """Return the cluster's folder on the branch. Raises UsageError for a name that can't be one."""
    if not _CLUSTER_NAME.fullmatch(cluster):
        raise UsageError(
            f"{cluster!r} can't name a cluster: use up to 100 letters, digits, '.', '_' and '-', "
            "with a letter or digit at each end"
        )
    return f"clusters/{cluster}/"


def report_paths(cluster: str) -> list[str]:
    """Return the files and folders that a cluster's report writes."""
    names = (_README, _REPORT, "status", "pools", "ledger", "meter", "moves")
    return [*(report_folder(cluster) + name for name in names), FOLDER_PAGE, CHART]


def cluster_names(tree: FileTree) -> list[str]:
    """Return the names of the clusters that have a report or a ledger on the branch."""
    found = (_REPORTED.fullmatch(entry.path) for entry in tree.entries())
    return sorted({match[1] for match in found if match and _CLUSTER_NAME.fullmatch(match[1])})


def read_ledger(tree: FileTree, cluster: str) -> Ledger:
    """Return all of one cluster's ledger, with its meter."""
    return _Folder(tree, cluster).ledger()


class _Folder:
    """One cluster's folder on the branch. Paths are relative to that folder."""

    def __init__(self, tree: FileTree, cluster: str) -> None:
        self._tree = tree
        self.prefix = report_folder(cluster)
        self.paths = {
            entry.path.removeprefix(self.prefix)
            for entry in tree.entries()
            if entry.path.startswith(self.prefix) and entry.type == "file"
        }

    def read(self, paths: Iterable[str]) -> dict[str, bytes]:
        wanted = [self.prefix + path for path in sorted(self.paths.intersection(paths))]
        contents = self._tree.read(wanted) if wanted else ()
        return {path.removeprefix(self.prefix): content for path, content in contents}

    def ledger(self) -> Ledger:
        meter = Meter(self.read(filter(METER_FILE.fullmatch, self.paths)), self.prefix)
        rows = self.read(filter(LEDGER_FILE.fullmatch, self.paths))
        header = decode(self.read([_REPORT]).get(_REPORT), self.prefix + _REPORT, Header)
        return Ledger(rows, self.prefix, meter, header.time if header else None)

    def move_log(self, paths: Iterable[str]) -> MoveLog:
        return MoveLog(self.read(paths), self.prefix)


class NameTakenError(UsageError):
    """Another cluster reports under this cluster's name."""


def require_own_folder(current: FileTree, cluster: str, cluster_uid: str) -> None:
    """Raise NameTakenError if the folder for this name holds another cluster's report.

    A cluster that wrote there would find none of the ledger's emptied nodes among its own, and
    would book them all as removed, with a saving that nobody made.
    """
    folder = _Folder(current, cluster)
    header = decode(folder.read([_REPORT]).get(_REPORT), folder.prefix + _REPORT, Header)
    if header and _is_another_cluster(header, cluster_uid):
        raise _name_taken(header, cluster, cluster_uid)


def _is_another_cluster(header: Header, cluster_uid: str) -> bool:
    """Say whether the report names another cluster. A report that names none is anybody's."""
    return header.cluster_uid not in ("", cluster_uid)


def _name_taken(header: Header, cluster: str, cluster_uid: str) -> NameTakenError:
    return NameTakenError(
        f'another cluster reports under the name "{cluster}": its kube-system Namespace has the '
        f"UID {header.cluster_uid}, and this cluster's has {cluster_uid or 'none'}. Give this "
        "cluster its own --cluster-name, or, if it replaces the other, run once with --adopt"
    )


def report_change(
    outcome: Outcome,
    current: FileTree,
    *,
    interval: timedelta,
    shared: bool = False,
    adopt: bool = False,
    layouts: Callable[[], Layouts] | None = None,
) -> tuple[dict[str, bytes | None], str] | None:
    """Return the files to write and the commit message, or None if there is nothing new to tell.

    A file whose content is None is to be removed. A `shared` branch holds the manifests too, so
    its root is not ours. With `adopt`, the folder of a cluster that this one replaces is taken
    over rather than refused. `layouts` reads the pools for the meter, if the pass got that far.
    """
    folder = _Folder(current, outcome.cluster)
    content = folder.read([_REPORT]).get(_REPORT)
    if content is None:
        _require_no_other_readme(folder)
    header = decode(content, folder.prefix + _REPORT, Header)
    replaces = header is not None and _is_another_cluster(header, outcome.cluster_uid)
    if header and replaces and not adopt:
        raise _name_taken(header, outcome.cluster, outcome.cluster_uid)
    prints = fingerprints(outcome, header.fingerprints if header else Fingerprints())
    is_meter_due = bool(layouts and header and _is_meter_due(outcome, header))
    if header and not (is_meter_due or _is_news(outcome, header, prints, interval, folder)):
        return None
    previous = decode(content, folder.prefix + _REPORT, Report)
    ledger = folder.ledger()
    if replaces:
        ledger.end_all_savings(outcome.time)
    _bring_up_to_date(ledger, outcome, previous)
    metered_nodes = header.metered_nodes if header else {}
    if layouts:
        stored = None if replaces else folder.read([POOLS_FILE]).get(POOLS_FILE)
        ledger.meter.advance(stored, outcome.time, layouts(), _drained_nodes(outcome))
        metered_nodes = _digests(outcome, ledger.meter.compared_pools)
    header = Header(
        time=outcome.time,
        cluster_uid=outcome.cluster_uid,
        fingerprints=prints,
        awaiting_removal=ledger.awaiting_removal(),
        emptied_nodes=ledger.emptied_nodes(),
        metered_nodes=metered_nodes,
    )
    report = new_report(outcome, previous, header)
    moves = folder.move_log({*paths_of(outcome.drains), *recent_paths(outcome.time)})
    for drain in outcome.drains:
        moves.record(drain)
    move_counts = moves.section(outcome.time, filter(MOVE_LOG_FILE.fullmatch, folder.paths))
    files: dict[str, bytes | None] = {
        _REPORT: to_json(report).encode(),
        _README: readme(report, ledger, move_counts, outcome.ended_earlier),
        **ledger.changed_files(),
        **moves.changed_files(),
    }
    if outcome.plan:
        files |= status_files(report.objects, previous.objects if previous else (), folder.paths)
        files |= _pictures(report, folder)
    files = {folder.prefix + path: data for path, data in files.items()}
    if page := _front_page_path(current, shared):
        others = (name for name in cluster_names(current) if name != outcome.cluster)
        clusters = {name: _read_cluster(_Folder(current, name)) for name in others}
        clusters[outcome.cluster] = ClusterReport(report, _if_sound(ledger))
        files |= front_page(page, clusters)
    return files, commit_message(report, previous, ledger.news)


def _front_page_path(tree: FileTree, shared: bool) -> str | None:
    """Return where the page across clusters goes, or None if people's files are in its way.

    A page that one cluster has begun is kept up by all, so that there are never two.
    """
    paths = (FOLDER_PAGE,) if shared else (ROOT_PAGE, FOLDER_PAGE)
    entries = tree.entries()
    free = []
    for path in paths:
        there = [e for e in entries if e.path == path or e.path.startswith(f"{path}/")]
        if not there:
            free.append(path)
        elif (there[0].path, there[0].type) == (path, "file") and is_ours(
            next(tree.read([path]))[1]
        ):
            return path
    return free[0] if free else None


def _read_cluster(folder: _Folder) -> ClusterReport:
    summary = ledger = None
    with suppress(NewerFormatError):
        summary = decode(folder.read([_REPORT]).get(_REPORT), _REPORT, Summary)
    with suppress(NewerFormatError, DamagedRecordError):
        ledger = _if_sound(folder.ledger())
    return ClusterReport(summary, ledger)


def _if_sound(ledger: Ledger) -> Ledger | None:
    return ledger if ledger.has_sound_times() else None


def _require_no_other_readme(folder: _Folder) -> None:
    """Refuse to overwrite a README that a person wrote.

    If reports go to the branch of the manifests, people may keep files in `clusters/<name>/` too.
    """
    page = folder.read([_README]).get(_README)
    if page is not None and SIGNATURE.encode() not in page:
        raise UsageError(
            f"{folder.prefix}{_README} is not a report, and would be overwritten: "
            "move it, or choose another --report-branch or --cluster-name"
        )


def _is_news(
    outcome: Outcome, last: Header, prints: Fingerprints, interval: timedelta, folder: _Folder
) -> bool:
    """Say whether the pass calls for a commit. An idle pass reads only the report's header."""
    if last.cluster_uid != outcome.cluster_uid:
        return True
    if replace(prints, usage="") != replace(last.fingerprints, usage=""):
        return True
    # A report from the future, left by a wrong clock, must not hold back the next ones.
    if prints.usage != last.fingerprints.usage and abs(outcome.time - last.time) >= interval:
        return True
    present = outcome.node_uids if outcome.plan else None
    if present is not None and not present.issuperset(last.awaiting_removal):
        return True
    # If this waited for the interval, the node might be gone by then, and count as saved.
    if outcome.plan and not _nodes_in_use(outcome).isdisjoint(last.emptied_nodes):
        return True
    ledger = Ledger(folder.read(map(ledger_path, outcome.drains)), folder.prefix)
    moves = folder.move_log(paths_of(outcome.drains))
    return any(ledger.record(drain) or moves.record(drain) for drain in outcome.drains)


def _is_meter_due(outcome: Outcome, last: Header) -> bool:
    """Say whether a saving may have changed, or the meter needs a sign that the job still runs."""
    if _pools_now(outcome) and outcome.time - last.time >= LONGEST_SILENCE:
        return True
    return _digests(outcome, last.metered_nodes) != last.metered_nodes


def _digests(outcome: Outcome, policies: Iterable[str]) -> dict[str, str]:
    pools = _pools_now(outcome) or {}
    return {name: fingerprint(sorted(pools[name]))[:16] for name in policies if name in pools}


def _drained_nodes(outcome: Outcome) -> dict[str, set[str]]:
    drained: dict[str, set[str]] = {}
    for drain in outcome.drains:
        if drain.evictions or drain.result == "in-progress":
            drained.setdefault(drain.policy, set()).add(drain.node)
    return drained


def _bring_up_to_date(ledger: Ledger, outcome: Outcome, previous: Report | None) -> None:
    ledger.reported = outcome.time
    for drain in outcome.drains:
        ledger.record(drain)
    # Without manifests there are no pools, and nothing says which nodes are in use again.
    if (now := _pools_now(outcome)) is None:
        return
    ledger.settle(outcome.node_uids, _nodes_in_use(outcome), outcome.time)
    ledger.end_unwatched(_members(previous.pools if previous else ()), now, outcome.time)
    ledger.hand_over_to_meter(outcome.time)


def _pools_now(outcome: Outcome) -> Pools | None:
    """Return each policy's nodes as the pass left them, or None if it could not plan.

    Nodes that have gone are left out, as a policy that rests between its runs may still list them.
    """
    plan = outcome.settled or outcome.plan
    return _members(plan.consolidations, outcome.node_names) if plan else None


def _members(pools: Iterable[Consolidation], present: Container[str] | None = None) -> Pools:
    return {
        pool.policy: {node.node for node in pool.nodes if present is None or node.node in present}
        for pool in pools
    }


def _nodes_in_use(outcome: Outcome) -> set[str]:
    """Return the nodes whose GPUs have work.

    The nodes that this pass drained are left out, as their evicted pods may still be stopping.
    """
    pools = outcome.settled.consolidations if outcome.settled else ()
    nodes = (node for pool in pools for node in pool.nodes)
    # A DaemonSet may hold a GPU on a node that is empty all the same.
    in_use = {node.node for node in nodes if any(node.before) and node.role != "empty"}
    return in_use - {drain.node for drain in outcome.drains}


def _pictures(report: Report, folder: _Folder) -> dict[str, bytes | None]:
    files: dict[str, bytes | None] = {
        path: None for path in folder.paths if _PICTURE.fullmatch(path)
    }
    earlier = {pool.policy: pool for pool in report.consolidations} if report.drains else {}
    for pool in report.pools:
        if has_picture(pool):
            files[picture_path(pool.policy)] = pool_svg(pool, earlier.get(pool.policy))
    return files
