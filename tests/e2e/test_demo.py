import re
import signal
from pathlib import Path

import pytest

from fleetpack.sandbox import demo
from fleetpack.sandbox.errors import SandboxUnavailableError
from tests.support.commands import run, spawned


@pytest.mark.servers
@pytest.mark.long
def test_the_demo_empties_a_node_and_with_keep_runs_until_stopped():
    with spawned("demo", "--keep") as process:
        shown = ""
        while "KUBECONFIG=" not in shown:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            shown += line
        kubeconfig = Path(line.partition("KUBECONFIG=")[2].strip())
        assert "Emptied: gpu-6" in run("status", "--kubeconfig", kubeconfig).output
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "gpu-6  empty" in shown
    assert re.search(r"ocr-\S+ is Ready on gpu-[1-5] +2\s", shown)
    assert re.search(r"ocr-\S+-0 has gone +1\s", shown)
    assert "ocr never went down" in shown
    assert "All 11 replicas are Running" in shown
    assert "default: emptied gpu-6" in shown
    assert not kubeconfig.exists()


def test_without_the_programs_the_demo_says_so_and_shows_a_plan(monkeypatch):
    def unavailable():
        raise SandboxUnavailableError("cannot install etcd")

    monkeypatch.setattr(demo, "_start_sandbox", unavailable)
    result = run("demo")
    assert "cannot install etcd" in result.stderr
    assert "The plan empties 3 nodes" in result.stdout


def test_without_git_the_demo_says_so_and_shows_a_plan(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run("demo")
    assert "needs git" in result.stderr
    assert "The plan empties 3 nodes" in result.stdout
