"""Keeps drains safe when `install` gives the job permissions, or takes some away."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.history import active_pause, lift_pause, set_pause, update_history
from fleetpack.install.installation import Installation
from fleetpack.model.history import History
from fleetpack.run.cleanup import clean_up
from fleetpack.support.errors import FleetpackError
from fleetpack.support.wording import listed


def loses_permissions(before: Installation | None, wanted: Installation) -> bool:
    """Tell whether the job would lose a permission that it needs to undo a drain."""
    if before is None or before.step != "evict":
        return False
    return wanted.step != "evict" or not set(before.powers) <= set(wanted.powers)


@contextmanager
def drains_undone(cluster: Cluster, namespace: str) -> Iterator[list[str]]:
    """Undo every drain, and keep the job paused inside the block. Gives a line for each removal.

    After a failure the pause stays, since the job may then have only some of its permissions.
    """
    earlier = active_pause(cluster, namespace)
    done = clean_up(cluster, namespace, by="fleetpack install")
    if done.remaining:
        raise FleetpackError(
            f"the job is paused, and keeps its permissions: could not remove "
            f"{listed(done.remaining)}. Try again, and then run `fleetpack resume`"
        )
    yield [f"Removed {item}." for item in done.removed]
    if earlier:
        set_pause(cluster, namespace, earlier)
    else:
        lift_pause(cluster, namespace)


def note_granted(cluster: Cluster, installation: Installation) -> None:
    """Record the job's new powers, so that `plan` counts on them before the next pass has run."""

    def granted(history: History) -> History:
        denied = tuple(power for power in history.denied if power not in installation.powers)
        return replace(history, denied=denied)

    update_history(cluster, installation.namespace, granted)
