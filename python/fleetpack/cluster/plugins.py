"""A kubeconfig's `exec` credential plugin, run as kubectl runs it, but with a time limit."""

import logging
import os
import subprocess
import sys
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from fleetpack.cluster.errors import ClusterError
from fleetpack.model.objects import Wire
from fleetpack.support.errors import FleetpackError, UsageError
from fleetpack.support.fields import Json

log = logging.getLogger(__name__)

TIMEOUT = 60.0
_TIMEOUT_FOR_A_PERSON = 600.0
_LEAST_PAUSE = 5.0  # between two runs, whatever the first returned
_LONGEST_MARGIN = 60.0


class _Variable(Wire):
    name: str
    value: str


class _Settings(Wire):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class Issued(Wire):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Reply(Wire):
    status: Issued


class Plugin:
    """Runs a credential plugin, and keeps its result until that expires. Threads may share it."""

    def __init__(self, settings: object, folder: Path, cluster: Json) -> None:
        """`folder` holds the kubeconfig, and `cluster` is what the plugin may be told."""
        try:
            self._settings = msgspec.convert(settings, _Settings)
        except msgspec.ValidationError as error:
            raise UsageError(f"the kubeconfig's exec section is wrong: {error}") from None
        command = self._settings.command
        self._program = str(folder / command) if os.sep in command else command
        self._title = f"the credential plugin {command}"
        self._cluster = cluster
        self._lock = threading.Lock()
        self._issued: Issued | None = None
        self._failure: FleetpackError | None = None
        self._due = 0.0

    def issued(self) -> Issued:
        """Return valid credentials, or raise: without any, we would be an anonymous user."""
        with self._lock:
            if time.time() >= self._due:
                self._renew()
            if self._issued is None:
                raise self._failure or ClusterError(f"{self._title} has issued nothing")
            return self._issued

    def _renew(self) -> None:
        try:
            self._issued = self._run()
        except FleetpackError as error:
            self._failure = error
            if _seconds_left(self._issued) > 0:
                log.warning("%s; its last credentials still hold", error)
            else:
                self._issued = None
            self._due = time.time() + _LEAST_PAUSE
            return
        # The margin is a share, since many plugins hand out a cached token until its very end.
        left = _seconds_left(self._issued)
        self._due = time.time() + max(left - min(left / 10, _LONGEST_MARGIN), _LEAST_PAUSE)

    def _run(self) -> Issued:
        settings = self._settings
        interactive = settings.interactive_mode != "Never" and _has_terminal()
        if settings.interactive_mode == "Always" and not interactive:
            raise UsageError(f"{self._title} needs a terminal (interactiveMode: Always)")
        timeout = _TIMEOUT_FOR_A_PERSON if interactive else TIMEOUT
        try:
            # Its stderr is ours, so that prompts and its own errors are seen.
            result = subprocess.run(
                [self._program, *(settings.args or ())],
                env=self._environment(interactive),
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ClusterError(f"{self._title} did not finish within {timeout:g} s") from None
        except OSError as error:
            hint = f". {settings.install_hint.strip()}" if settings.install_hint else ""
            raise UsageError(f"cannot run {self._title}: {error.strerror}{hint}") from None
        if result.returncode:
            raise ClusterError(f"{self._title} failed with exit code {result.returncode}")
        return self._read(result.stdout)

    def _environment(self, interactive: bool) -> dict[str, str]:
        settings = self._settings
        cluster = {"cluster": self._cluster} if settings.provide_cluster_info else {}
        request = {
            "apiVersion": settings.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": interactive, **cluster},
        }
        return {
            **os.environ,
            **{variable.name: variable.value for variable in settings.env or ()},
            "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode(),
        }

    def _read(self, output: bytes) -> Issued:
        try:
            issued = msgspec.json.decode(output, type=_Reply).status
        except (msgspec.DecodeError, UnicodeError):
            # What it printed may be a secret, so nothing is quoted.
            raise ClusterError(f"{self._title} did not print an ExecCredential") from None
        if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
            raise ClusterError(f"{self._title} gave neither a token nor a certificate and its key")
        return issued


def _seconds_left(issued: Issued | None) -> float:
    if issued is None:
        return 0.0
    expiry = issued.expiration_timestamp
    return expiry.timestamp() - time.time() if expiry else float("inf")


def _has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
