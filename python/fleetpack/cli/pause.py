"""The commands that stop and restart drains: `pause`, `resume` and `cleanup`."""

import getpass
from datetime import timedelta
from typing import Annotated

from fleetpack.cli import options
from fleetpack.cli.options import duration_option, option
from fleetpack.cluster.connection import Connection, connect
from fleetpack.model.names import DEFAULT_NAMESPACE
from fleetpack.support.errors import FleetpackError, UsageError
from fleetpack.support.times import now
from fleetpack.support.wording import listed

_LONGEST_TEXT = 500


def pause(
    period: Annotated[
        str | None, duration_option("--for", "How long. Default: until `fleetpack resume`.")
    ] = None,
    reason: Annotated[
        str, option("--reason", "Why; shown in status and reports.", metavar="TEXT")
    ] = "",
    by: Annotated[str, option("--by", "Who. Default: your login name.", metavar="NAME")] = "",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Stop all evictions, and release the nodes that are being drained. Sync goes on.

    \b
    Example:
      fleetpack pause --for 2h --reason "incident 4711"
    """
    from fleetpack.cluster.history import set_pause
    from fleetpack.model.history import Pause

    since, until = now(), None
    if period is not None:
        until = since + options.duration(period, "--for", least=timedelta(seconds=1))
    wanted = Pause(
        by=_one_line(by, "--by") or _login_name(),
        reason=_one_line(reason, "--reason") or "no reason given",
        since=since,
        until=until,
    )
    with connect(Connection(kubeconfig, context, namespace)) as cluster:
        earlier = set_pause(cluster, namespace, wanted)
    options.show(str(wanted))
    if earlier:
        options.show(f"This replaces: {earlier}")


def resume(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Lift a pause, and stop waiting for failed replacements, so that drains go on.

    \b
    Example:
      fleetpack resume
    """
    from fleetpack.cluster.history import lift_pause
    from fleetpack.run.cluster_status import excuse_failed_replacements

    with connect(Connection(kubeconfig, context, namespace)) as cluster:
        if earlier := lift_pause(cluster, namespace):
            options.show(f"Resumed. This lifts: {earlier}")
        excused = excuse_failed_replacements(cluster, namespace)
    if excused:
        options.show(f"Drains go on, though {listed(excused)} has not recovered from its move.")
    if not (earlier or excused):
        options.show(f"fleetpack in the namespace {namespace} was not paused.")


def cleanup(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Remove all of fleetpack's taints, anchors and annotations, and undo each surge.

    It needs no Git, evicts nothing, and pauses a job that is still installed or running.

    \b
    Example:
      fleetpack cleanup
    """
    from fleetpack.run.cleanup import clean_up

    with connect(Connection(kubeconfig, context, namespace)) as cluster:
        done = clean_up(cluster, namespace, _login_name())
    for item in done.removed:
        options.show(f"Removed {item}.")
    if done.paused:
        options.show("The job is paused. To let it drain again, run `fleetpack resume`.")
    for other in sorted(done.other_instances):
        options.show(f"Another fleetpack's marks stay. To remove them, add --namespace {other}.")
    if done.remaining:
        raise FleetpackError(f"could not remove {listed(done.remaining)}; run it again")
    options.show("No node or pod has a mark of this fleetpack's.")


def _one_line(text: str, flag: str) -> str:
    """Return the text as one printable line, since it ends up in statuses, Events and reports."""
    if len(text) > _LONGEST_TEXT:
        raise UsageError(f"{flag}: the most is {_LONGEST_TEXT} characters")
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
