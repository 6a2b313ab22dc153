"""The Event on a moved pod's workload, and the progress bar."""

import io
import sys

import pytest

from fleetpack.drains.announcer import Announcer, progress_bar
from fleetpack.model.consolidations import Move
from fleetpack.model.journal import TrackedMove
from tests.drains.scenes import journal, move
from tests.support.objects import pod, snapshot
from tests.support.owners import deployment, replica


class Recorder(list):
    """Stands in for a cluster, and keeps the objects that are created in it."""

    def without_retries(self, _timeout):
        return self

    def create(self, _target, body):
        self.append(body)


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([replica("p", "source"), deployment(metadata={"uid": "u"})], [("Deployment", "web", "u")]),
        ([pod("p", "source", owner="Fleet", workload="own")], [("Fleet", "own", "uid-own")]),
        ([pod("p", "source", owner=None)], []),
    ],
    ids=["above the ReplicaSet", "an operator's kind", "no owner"],
)
def test_the_workload_is_told_why_how_and_by_which_commit(objects, expected):
    events = Recorder()
    announcer = Announcer(events)
    announcer.snapshot = snapshot(*objects)
    plan = Move("team/p", "target", workload=announcer.snapshot.pods[0].workload, method="surge")
    announcer.progressed(
        journal(TrackedMove(plan=plan)),
        journal(TrackedMove(plan=plan, evicted=True), commit="abc123"),
    )
    told = [event for event in events if event["reason"] == "PodMoved"]
    about = [event["involvedObject"] for event in told]
    assert [(each["kind"], each["name"], each["uid"]) for each in about] == expected
    assert all(
        event["message"]
        == "fleetpack moved the pod team/p to empty the node source. Its replacement started "
        "first, and was Ready before the pod was evicted (surge). Policy p, commit abc123."
        for event in told
    )


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_drawn_only_on_a_terminal(monkeypatch, terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar() as show:
        show([journal(move("a", "done"), move("b", "evicted"), waiting="waiting for [a]")])
    drawn = [text in stderr.getvalue() for text in ("Draining source", "1/2", "waiting for [a]")]
    assert drawn == [terminal] * 3
