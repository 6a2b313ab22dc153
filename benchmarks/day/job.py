"""fleetpack as a user would set it up: `scan --write`, a commit, and `reconcile --watch`.

Run as a program, this file is `fleetpack` on the benchmark's clock.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import yaml

from fleetpack.cli import main
from fleetpack.support import clock

# The levers that no option turns off alone, each with a function and the answer that disarms it.
BUILT_IN_LEVERS: dict[str, tuple[str, object]] = {
    "deletion-costs": ("fleetpack.drains.deletion_costs.cost_changes", []),
    "waiting-for-growth": ("fleetpack.rules.goals.consolidate.why_pool_grows", None),
    "young-nodes": ("fleetpack.rules.rule_sets.why_too_young", None),
    "giving-way": ("fleetpack.drains.queue.drain_in_the_way", None),
    "lasting-nodes": ("fleetpack.planning.moves.candidates.stays_anyway", False),
    "further-drains": ("fleetpack.drains.replanning.Replanning.further_drains", []),
}


class Job:
    def __init__(
        self, kubeconfig: Path, folder: Path, time: clock.Clock, without: Sequence[str] = ()
    ) -> None:
        self._folder = folder
        self._remote, self._checkout = folder / "fleet.git", folder / "fleet"
        self._command = [
            sys.executable,
            "-P",
            __file__,
            json.dumps([time.speed, time.start, without]),
        ]
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(kubeconfig)}

    def commit_policy(self, prices: str, options: Mapping[str, str]) -> None:
        """Commit the policy that `scan` writes, with `options` on top."""
        self._run("install", "--crds-only")
        self._run("scan", "--write", self._checkout, "--cost-per-hour", prices)
        [path] = self._checkout.glob("*.yaml")
        policy = yaml.safe_load(path.read_text())
        for key, value in options.items():
            if key == "threshold":
                policy["spec"]["utilizationThresholdPercent"] = int(value)
            elif key == "requeueAfter":
                policy["spec"][key] = value
            else:
                policy["metadata"]["annotations"][f"fleetpack.dev/{key}"] = value
        path.write_text(yaml.safe_dump(policy))
        self._git("init", "--initial-branch=main")
        self._git("init", "--initial-branch=main", "--bare", self._remote)
        self._git("add", ".")
        self._git("commit", "--message=Pack the GPU pool")
        self._git("push", self._remote, "main")

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Polling Git every half of a real second would only cost CPU: no commit comes.
        arguments = ["reconcile", "--watch", f"--repo={self._remote}", "--poll-interval=10m", "-v"]
        with (self._folder / "fleetpack.log").open("w") as log:
            command = [*self._command, *arguments]
            process = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)
        try:
            yield
            if process.poll() is not None:
                raise SystemExit(f"fleetpack ended early: see {log.name}")
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()

    def savings(self, since: str, until: str) -> dict:
        """Return the totals of `fleetpack savings` for that period."""
        period = [f"--since={since}", f"--until={until}"]
        return json.loads(self._run("savings", f"--repo={self._remote}", "-ojson", *period))[
            "total"
        ]

    def _run(self, *arguments: str | Path) -> str:
        command = [*self._command, *arguments]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"fleetpack {arguments[0]} failed: {done.stderr}")
        return done.stdout

    def _git(self, *arguments: str | Path) -> None:
        author = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
        command = ["git", "-C", self._checkout, *author, *arguments]
        subprocess.run(command, env=self._env, check=True, capture_output=True)


if __name__ == "__main__":
    speed, start, levers = json.loads(sys.argv[1])
    with clock.use(clock.Clock(speed, start)), ExitStack() as patches:
        for function, answer in map(BUILT_IN_LEVERS.get, levers):
            patches.enter_context(mock.patch(function, return_value=answer))
        sys.exit(main(sys.argv[2:]))
