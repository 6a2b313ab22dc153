"""The Lease that lets one run at a time write.

Others judge it by its renewTime, which is written and read on the API server's clock, so that the
machines that run fleetpack need not agree on the time. Its holder trusts only its own monotonic
clock, and stops writing well before anyone else may take over. A hung run stops renewing, so it
can't block the next.
"""

import logging
import math
import os
import secrets
import socket
import threading
import time
from datetime import UTC, datetime, timedelta
from typing import Self

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ClusterError, ConflictError, NotFoundError
from fleetpack.cluster.records import MANAGED_BY, missing_namespace
from fleetpack.model.names import PREFIX
from fleetpack.model.objects import Metadata, Wire
from fleetpack.model.outcome import LastPass
from fleetpack.model.resources import LEASES
from fleetpack.support.errors import FleetpackError
from fleetpack.support.records import DamagedRecordError, read_versioned
from fleetpack.support.times import timestamp

log = logging.getLogger(__name__)

LEASE_NAME = "fleetpack"
DEFAULT_DURATION = timedelta(seconds=25)
_LAST_PASS = PREFIX + "last-pass"
_LAST_PASS_FORMAT = 1
_TRUSTED_SHARE = 0.8  # of the duration; the rest allows for requests in flight
_RENEWALS_PER_DURATION = 6
_STALL_LIMIT = timedelta(minutes=5)


class LeaseHeldError(FleetpackError):
    """Another run is at work. That is no failure."""

    exit_code = 0


class LeaseLostError(FleetpackError):
    pass


class _Spec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class StoredLease(Wire):
    """The Lease as the cluster holds it, with the summary of the last pass in an annotation."""

    metadata: Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    read_at: datetime | None = None  # on the server's clock; `read_lease` fills it in

    @property
    def holder(self) -> str | None:
        """Return who held the Lease when it was read, or None if it was free or had expired."""
        has_expired = self.read_at is not None and self.read_at >= self.expiry
        return None if has_expired else self.spec.holder_identity or None

    @property
    def expiry(self) -> datetime:
        renewed = self.spec.renew_time or datetime.fromtimestamp(0, UTC)
        return renewed + timedelta(seconds=self.spec.lease_duration_seconds)

    @property
    def last_pass(self) -> LastPass | None:
        """Return the summary of the last pass, or None if there is no readable summary.

        Raises NewerFormatError: the summary holds the reviews' memory, which a rewrite would lose.
        """
        what = f"the annotation {_LAST_PASS} on the Lease {self.metadata.namespace}/{LEASE_NAME}"
        text = self.metadata.annotations.get(_LAST_PASS, "")
        try:
            return read_versioned(what, text, LastPass, _LAST_PASS_FORMAT)
        except DamagedRecordError:
            return None  # or absent; the next pass replaces it


def read_lease(cluster: Cluster, namespace: str) -> StoredLease | None:
    if stored := cluster.get(Target(LEASES, LEASE_NAME, namespace), StoredLease):
        stored.read_at = cluster.transport.server_time()
    return stored


class Lease:
    """Holds the Lease inside a `with` block. Entering raises LeaseHeldError if it is taken."""

    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        duration: timedelta = DEFAULT_DURATION,
        stall_limit: timedelta = _STALL_LIMIT,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}"
        self.last_pass: LastPass | None = None  # written with the next renewal or the release
        self._cluster = cluster
        self._target = Target(LEASES, LEASE_NAME, namespace)
        self._seconds = math.ceil(duration.total_seconds())
        self._stall_limit = stall_limit.total_seconds()
        self._trusted_until = 0.0
        self.progressed_at = time.monotonic()  # when `progress` was last called
        self._taken_by: str | None = None
        self._leaving = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)

    def __enter__(self) -> Self:
        stored = read_lease(self._cluster, self._target.namespace)
        if stored and stored.holder:
            raise LeaseHeldError(
                f"{stored.holder} holds the Lease {self._target.namespace}/{LEASE_NAME} "
                f"(until {timestamp(stored.expiry)}, unless renewed)"
            )
        self.last_pass = stored.last_pass if stored else None
        try:
            self._write(self._cluster, stored, self.identity)
        except NotFoundError as error:
            raise missing_namespace(self._target.namespace) from error
        except ConflictError:
            self._renew_after_race()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._renewer.join()
        try:
            self._rewrite_if_ours(holder="")
        except ClusterError as failure:
            log.warning("the Lease was not released, and will expire: %s", failure)
        self._trusted_until = 0.0

    def progress(self) -> None:
        """Note that work has moved on. Without such calls, the Lease is no longer renewed."""
        self.progressed_at = time.monotonic()

    def check(self) -> None:
        """Raise LeaseLostError unless we still hold the Lease. It sends no request."""
        if self._taken_by is not None:
            raise LeaseLostError(f"stopped writing: {self._taken_by} has taken the Lease")
        if time.monotonic() > self._trusted_until:
            raise LeaseLostError("stopped writing: the Lease could not be renewed in time")
        self.progress()

    def confirm(self) -> None:
        """Do as `check` does, but ask the cluster too. Call this before what can't be undone."""
        self._is_ours(read_lease(self._cluster, self._target.namespace))
        self.check()

    def _renew_after_race(self) -> None:
        """Find out who won a conflict: another run, or our own request that was retried."""
        if not self._rewrite_if_ours(self.identity):
            raise LeaseHeldError(f"{self._taken_by} holds the Lease {LEASE_NAME}")

    def _keep_renewing(self) -> None:
        while not self._leaving.wait(self._seconds / _RENEWALS_PER_DURATION):
            if time.monotonic() - self.progressed_at > self._stall_limit:
                continue
            try:
                if not self._rewrite_if_ours(self.identity):
                    return
            except FleetpackError as error:
                log.debug("could not renew the Lease: %s", error)

    def _rewrite_if_ours(self, holder: str) -> bool:
        cluster = self._cluster.without_retries(max(2.0, self._seconds / 4))
        stored = read_lease(cluster, self._target.namespace)
        if not self._is_ours(stored):
            return False
        self._write(cluster, stored, holder)
        return True

    def _is_ours(self, stored: StoredLease | None) -> bool:
        holder = stored.spec.holder_identity if stored else ""
        if holder != self.identity:
            self._taken_by = holder or "another run"
        return self._taken_by is None

    def _write(self, cluster: Cluster, stored: StoredLease | None, holder: str) -> None:
        sent = time.monotonic()
        metadata = {"name": LEASE_NAME, "labels": MANAGED_BY}
        if self.last_pass:
            metadata["annotations"] = {_LAST_PASS: msgspec.json.encode(self.last_pass).decode()}
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": self._seconds,
            "renewTime": cluster.transport.server_time().strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        body = {"metadata": metadata, "spec": spec}
        if stored:
            metadata["resourceVersion"] = stored.metadata.resource_version
            cluster.replace(self._target, body)
        else:
            cluster.create(Target(LEASES, namespace=self._target.namespace), body)
        self._trusted_until = sent + _TRUSTED_SHARE * self._seconds
