"""Runs the `fleetpack` command."""

import contextlib
import io
import json
import multiprocessing
import os
import subprocess
import sys
from dataclasses import dataclass

from fleetpack.cli import main
from tests.support.tls import connect_on_p256

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    ["pytest", "fleetpack.cli.app", "fleetpack.run.once", "git", "kubernetes.config"]
)


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        """Both streams, with wrapped lines joined."""
        return " ".join(f"{self.stdout} {self.stderr}".split())

    def json(self):
        return json.loads(self.stdout)


def run(*arguments, code=0):
    """Run a command in this process, which saves the imports.

    `code` is the exit code to expect, or None for any.
    """
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        found = main([str(argument) for argument in arguments])
    result = Result(found, stdout.getvalue(), stderr.getvalue())
    assert "Traceback" not in result.stderr, result.stderr
    assert code in (None, found), f"exit {found}\n{result.stdout}\n{result.stderr}"
    return result


@contextlib.contextmanager
def spawned(*arguments, **popen_options):
    """Start a command as a user would. Its process is killed at the end if it still runs."""
    command = [sys.executable, "-m", "fleetpack", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes | popen_options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def forked(*arguments):
    """Start a command from a server that has done the imports, which saves a second of CPU.

    Yields a `multiprocessing.Process`, which is killed at the end if it still runs.
    """
    words = [str(argument) for argument in arguments]
    process = _FORK_SERVER.Process(target=_run_in_fork, args=(words, dict(os.environ)))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _run_in_fork(arguments, environment):
    os.environ.clear()
    os.environ.update(environment)
    connect_on_p256()
    sys.exit(main(arguments))
