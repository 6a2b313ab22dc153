"""Servers and a scratch folder that never outlive their owner."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import TypeVar

from fleetpack.sandbox.errors import (
    SandboxError,
    SandboxTimeoutError,
    SandboxUnavailableError,
    missing_extra,
)
from fleetpack.sandbox.waiting import wait_until

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
START_TIMEOUT = 150
# The servers are Go programs with small heaps, so rarer collections cost little memory.
RARE_COLLECTIONS = {"GOGC": "400"}
# Below the ephemeral range, so that no client can take a server's port while it restarts.
PORTS = range(20_000, 32_000)


class PortTakenError(SandboxError):
    """Someone took a port between our choosing it and the server's binding it."""


def free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    for port in random.SystemRandom().sample(PORTS, 200):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        ports.add(port)
        if len(ports) == count:
            return list(ports)
    raise SandboxUnavailableError(f"no free port on {LOOPBACK}")


def retry_if_port_taken(start: Callable[[], T]) -> T:
    for _ in range(3):
        try:
            return start()
        except PortTakenError:
            continue
    return start()


class Processes:
    """Named servers in one process group, which `janitor` ends if we cannot."""

    def __init__(self, purpose: str) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=f"fleetpack-{purpose}-"))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        script = Path(__file__).with_name("janitor.py")
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", script, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    @property
    def pids(self) -> dict[str, int]:
        return {name: process.pid for name, process in self._running.items()}

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        user: int | None = None,
    ) -> None:
        """Start `command`, in place of any server of that name, with only `env` set."""
        self.kill(name)
        try:
            with self._log_file(name).open("wb") as output:
                self._running[name] = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self.directory,
                    env=env or {},
                    user=user,
                    group=user,
                    extra_groups=None if user is None else [],
                    process_group=self._janitor.pid,
                )
        except OSError as error:
            raise SandboxUnavailableError(f"cannot run {command[0]}: {error.strerror}") from error

    def wait_until_up(self, name: str, is_up: Callable[[], object]) -> None:
        def check() -> object:
            self._raise_if_exited(name)
            return is_up()

        try:
            wait_until(check, f"{name} to start", timeout=START_TIMEOUT)
        except SandboxTimeoutError as error:
            raise SandboxError(f"{error}:\n{self._last_lines(name)}") from error

    def kill(self, name: str) -> None:
        # Their data is thrown away, so a graceful shutdown would only cost time.
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def pause(self, name: str) -> None:
        """Freeze a server, which keeps its connections and catches up after `resume`."""
        if process := self._running.get(name):
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self, name: str) -> None:
        if process := self._running.get(name):
            process.send_signal(signal.SIGCONT)

    def exposed_ports(self, name: str) -> set[int]:
        """Return the TCP ports that a server listens on at any address but loopback."""
        try:
            import psutil
        except ImportError as error:
            raise missing_extra(error) from error
        try:
            sockets = psutil.Process(self._running[name].pid).net_connections("tcp")
        except psutil.NoSuchProcess:
            return set()
        addresses = (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
        return {a.port for a in addresses if a and not ip_address(a.ip).is_loopback}

    def log(self, name: str) -> str:
        return self._log_file(name).read_text(errors="replace")

    def close(self) -> None:
        for name in reversed(list(self._running)):
            self.kill(name)
        shutil.rmtree(self.directory, ignore_errors=True)
        if self._janitor.returncode is None:
            self._janitor.communicate()

    def _raise_if_exited(self, name: str) -> None:
        if (code := self._running[name].poll()) is not None:
            kind = PortTakenError if "address already in use" in self.log(name) else SandboxError
            raise kind(f"{name} exited with status {code}:\n{self._last_lines(name)}")

    def _last_lines(self, name: str) -> str:
        return "\n".join(self.log(name).splitlines()[-10:])

    def _log_file(self, name: str) -> Path:
        return self.directory / f"{name}.log"
