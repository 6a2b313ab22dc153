"""`fleetpack demo`: one real pass over a small fragmented fleet."""

import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fleetpack.cluster.connection import Connection, connect
from fleetpack.git.repository import Repository
from fleetpack.install.foundations import create_missing, foundations
from fleetpack.model.outcome import Outcome
from fleetpack.planning.settings import PlanSettings
from fleetpack.report.document import Block, Heading, Paragraph, Sketch, Span, Table, Text, code
from fleetpack.report.passes import drain_section, summarize
from fleetpack.report.plans import plan_document
from fleetpack.run.once import run_once
from fleetpack.run.options import PassOptions
from fleetpack.run.preview import Inputs, preview
from fleetpack.run.publish import errors_of
from fleetpack.run.signals import stop_on_signals
from fleetpack.sandbox.errors import SandboxUnavailableError, missing_extra
from fleetpack.support.errors import FleetpackError
from fleetpack.support.files import MANIFESTS

if TYPE_CHECKING:
    from fleetpack.sandbox.cluster import Sandbox
    from fleetpack.sandbox.demo_scene import Sighting

log = logging.getLogger(__name__)

_HOSTS = MANIFESTS / "demo" / "palette-hosts.json"
Show = Callable[[Iterator[Block]], None]


def run_demo(show: Show, *, keep: bool) -> None:
    try:
        sandbox = _start_sandbox()
    except SandboxUnavailableError as error:
        log.warning("%s", error)
        show(_offline_plan())
        return
    with sandbox:
        folder = sandbox.directory / "fleet"
        _tour(sandbox, folder, show)
        if keep:
            with stop_on_signals() as stop:
                show(_invitation(sandbox, folder))
                stop.wait()


def _start_sandbox() -> "Sandbox":
    if shutil.which("git") is None:
        raise SandboxUnavailableError("the demo needs git, which is not on PATH")
    log.info("starting etcd and Kubernetes on loopback; the first run downloads them")
    try:
        from fleetpack.sandbox.cluster import Sandbox
    except ImportError as error:
        raise missing_extra(error) from error
    return Sandbox()


def _offline_plan() -> Iterator[Block]:
    yield Paragraph("There is no control plane here, so this is `plan` on an example snapshot.")
    inputs = Inputs(snapshots=[MANIFESTS / "demo" / "snapshot.json"], palette_hosts=_HOSTS)
    yield from plan_document(preview(MANIFESTS / "examples", inputs, PlanSettings()))


def _tour(sandbox: "Sandbox", folder: Path, show: Show) -> None:
    from fleetpack.sandbox import demo_scene

    options = PassOptions(palette_hosts=_HOSTS)
    cluster = connect(Connection(sandbox.kubeconfig))
    log.info("installing the CRDs, and filling six nodes with pods that share GPUs")
    list(create_missing(cluster, foundations(options.namespace)))
    demo_scene.build_fleet(sandbox)
    with demo_scene.make_repository(folder) as git:
        show(_fleet("Before", sandbox))
        log.info("running `fleetpack reconcile` on a repository with the example manifests")
        log.info("by default, a replacement must stay Ready for 30 s before the old pod goes")
        with (
            demo_scene.Witness(sandbox, demo_scene.ONLY_REPLICA) as witness,
            Repository(str(folder), cache_dir=sandbox.directory / "clones") as repository,
        ):
            outcome = run_once(cluster, repository, options)
        if outcome is None or errors_of(outcome):
            raise FleetpackError("the demo's pass failed")
        replicas = demo_scene.wait_until_whole(sandbox)
        show(_pass(outcome))
        show(_availability(demo_scene.ONLY_REPLICA, witness.sightings))
        show(_fleet("After", sandbox))
        commit = git.git.show("--stat", "--format=%h %s", "--no-color", options.report_branch)
        show(_ending(replicas, options.report_branch, commit))


def _fleet(title: str, sandbox: "Sandbox") -> Iterator[Block]:
    """Read with the sandbox's own client, so that it doesn't rest on fleetpack's word."""
    rows: list[list[Text]] = []
    for node in sandbox.api.list("Node"):
        name, cards = node["metadata"]["name"], dict[str, list[str]]()
        for pod in sandbox.fleet.pods_on(name):
            labels = pod["metadata"]["labels"]
            if fraction := pod["metadata"].get("annotations", {}).get("gpu-fraction"):
                sharers = cards.setdefault(labels["runai-gpu-group"], [])
                sharers.append(f"{labels['app']} {fraction}")
        usage = " ".join(sorted(f"[{', '.join(sharers)}]" for sharers in cards.values()))
        taints = ", ".join(taint["key"] for taint in node["spec"].get("taints", ()))
        rows.append([code(name), usage or Span(f"empty, tainted {taints}", "good")])
    yield Heading(title)
    yield Table(["Node", "Pods on each GPU, with their shares"], rows)


def _pass(outcome: Outcome) -> Iterator[Block]:
    yield Heading(summarize(outcome))
    yield from drain_section(outcome.drains, level=3)


def _availability(app: str, sightings: "list[Sighting]") -> Iterator[Block]:
    yield Heading(f"{app} has one replica. This is what the demo's own watch saw of it")
    rows: list[list[Text]] = [[f"{s.seconds:.1f} s", s.news, str(s.ready)] for s in sightings]
    yield Table(["Time", "Pod", "Ready"], rows)
    if min(sighting.ready for sighting in sightings):
        yield Paragraph(Span(f"{app} never went down.", "good"))
    else:
        yield Paragraph(Span(f"{app} went down.", "bad"))


def _ending(replicas: int, branch: str, commit: str) -> Iterator[Block]:
    yield Paragraph(Span(f"All {replicas} replicas are Running.", "good"))
    yield Heading(f"The commit on {branch}")
    yield Sketch(commit.splitlines())


def _invitation(sandbox: "Sandbox", folder: Path) -> Iterator[Block]:
    yield Heading("The cluster runs until you press Ctrl-C. In another terminal:")
    yield Sketch(
        [
            f"export KUBECONFIG={sandbox.kubeconfig}",
            f"export FLEETPACK_PALETTE_HOSTS={_HOSTS}",
            f"fleetpack plan {folder}",
            "fleetpack explain gpu-5",
            f"fleetpack reconcile --repo {folder}",
        ]
    )
