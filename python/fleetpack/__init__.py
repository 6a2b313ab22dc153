"""GitOps for GPU fleets on Kubernetes: sync, review and safe consolidation."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from fleetpack._core import Quantity, __version__, parse_quantities

if TYPE_CHECKING:
    from fleetpack.model.plan import Plan

__all__ = ["Quantity", "__version__", "parse_quantities", "plan"]


def plan(
    path: str | PathLike[str],
    snapshots: Iterable[str | PathLike[str]] = (),
    *,
    palette_hosts: str | PathLike[str] | None = None,
    effort: float = 1.0,
) -> "Plan":
    """Return what `fleetpack plan` prints, as typed values.

    Without snapshots, this reads the live cluster. Raises `fleetpack.model.errors.FleetpackError`.
    """
    from fleetpack.planning.settings import PlanSettings
    from fleetpack.run.preview import Inputs, preview

    if isinstance(snapshots, str | PathLike):
        snapshots = [snapshots]
    inputs = Inputs(
        snapshots=[Path(snapshot) for snapshot in snapshots],
        palette_hosts=Path(palette_hosts) if palette_hosts else None,
    )
    with inputs:
        return preview(Path(path), inputs, PlanSettings(effort=effort))
