"""The `demo` command, which empties a node on a local control plane."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from fleetpack.cli import options
from fleetpack.cli.options import option

if TYPE_CHECKING:
    from fleetpack.report.document import Block


def demo(
    keep: Annotated[
        bool, option("--keep", "Leave the cluster running until Ctrl-C, and print its kubeconfig.")
    ] = False,
) -> None:
    """Empty a GPU node on a real local control plane. Needs no cluster and no GPU.

    \b
    Example:
      fleetpack demo --keep
    """
    from fleetpack.sandbox.demo import run_demo

    run_demo(_show, keep=keep)


def _show(blocks: Iterable["Block"]) -> None:
    print()
    options.show_result(None, blocks, options.Format.TEXT)
