"""What the API server refused, as types that choose the retry."""

import re
from typing import Any

import msgspec

from fleetpack.support.errors import FleetpackError
from fleetpack.support.fields import Json, lookup

_LONGEST_EXCERPT = 200
_ON_PODS = re.compile(r"\w+ pods\b")
# The API server's own words. A webhook or a policy chooses the status code, so that says nothing.
_DENIAL = re.compile(
    r'admission webhook "[^"]*" denied the request'
    r"""|[Pp]olicy ['"][^'"]*['"]( with binding ['"][^'"]*['"])? denied request"""
)


class ClusterError(FleetpackError):
    def __init__(self, message: str, status: int = 0, causes: tuple[Json, ...] = ()) -> None:
        super().__init__(message)
        self.status = status  # 0 when there was no answer
        self.causes = causes


class UnavailableError(ClusterError):
    """No answer, throttling or a server fault. The request may have taken effect."""

    retry_after: float | None = None


class UnauthorizedError(ClusterError):
    pass


class ForbiddenError(ClusterError):
    pass


class NotFoundError(ClusterError):
    pass


class ConflictError(ClusterError):
    """It exists already, a precondition failed, or another manager owns a field."""


class ExpiredError(ClusterError):
    """A continue token or a watch's resourceVersion is too old."""


class AdmissionError(ClusterError):
    """A webhook or a policy said no. Never retried: a webhook may act each time it is asked."""


class BudgetRefusalError(ClusterError):
    """A PodDisruptionBudget allows no eviction just now."""


class OverlappingBudgetsError(ClusterError):
    """Several PodDisruptionBudgets cover the pod, so it can never be evicted."""


_BY_STATUS: dict[int, type[ClusterError]] = {
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    410: ExpiredError,
}


def error_from_reply(action: str, status: int, body: bytes) -> ClusterError:
    """Turn a refusal into the error of its type. `action` is what was tried: `list pods`."""
    reply = _decode(body)
    detail = str(lookup(reply, "message") or body[:_LONGEST_EXCERPT].decode(errors="replace"))
    causes = tuple(lookup(reply, "details", "causes") or ())
    kind = _classify(action, status, detail, causes)
    message = f"cannot {action}: {detail.strip() or 'no reason given'} (HTTP {status})"
    if kind is UnauthorizedError:
        message += "; the cluster rejects these credentials"
    elif kind is ForbiddenError and " cannot " in detail:
        message += f"; grant the permission to {action}, or run `fleetpack doctor`"
    return kind(message, status, causes)


def _decode(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _classify(
    action: str, status: int, detail: str, causes: tuple[Json, ...]
) -> type[ClusterError]:
    # A drain takes a dead webhook for a refusal: waiting for it would hold up everything else.
    is_dead_webhook = _ON_PODS.match(action) and "failed calling webhook" in detail
    if _DENIAL.search(detail) or is_dead_webhook:
        return AdmissionError
    if status == 429 and any(lookup(cause, "reason") == "DisruptionBudget" for cause in causes):
        return BudgetRefusalError
    if status == 500 and "more than one PodDisruptionBudget" in detail:
        return OverlappingBudgetsError
    if status in (408, 429) or status >= 500:
        return UnavailableError
    return _BY_STATUS.get(status, ClusterError)
