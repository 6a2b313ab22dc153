"""The Kubernetes API's verbs. Safe to share between threads."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote

import msgspec

from fleetpack.cluster.errors import ClusterError, ExpiredError, NotFoundError, error_from_reply
from fleetpack.cluster.transport import Request, Transport
from fleetpack.model.names import FIELD_MANAGER
from fleetpack.model.resources import PODS, Resource
from fleetpack.support.backoff import retrying
from fleetpack.support.fields import Json, lookup
from fleetpack.support.http import Interrupter

T = TypeVar("T")

_LIST_ATTEMPTS = 4
_WRITTEN_BY_US = {"fieldManager": FIELD_MANAGER}


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[T]):
    metadata: _ListMetadata
    items: list[T] | None


class _WatchLine(msgspec.Struct):
    type: str
    object: msgspec.Raw


@dataclass(frozen=True)
class Listing(Generic[T]):
    items: list[T]
    resource_version: str


@dataclass(frozen=True)
class WatchEvent(Generic[T]):
    type: str  # ADDED, MODIFIED or DELETED
    object: T


@dataclass(frozen=True)
class Target:
    """The address of one object, of a subresource or, without a name, of a collection."""

    resource: Resource
    name: str = ""
    namespace: str = ""
    subresource: str = ""

    @property
    def path(self) -> str:
        root = "apis" if self.resource.group else "api"
        scope = ("namespaces", self.namespace) if self.namespace else ()
        parts = (*scope, self.resource.plural, self.name, self.subresource)
        tail = "/".join(quote(part, safe="") for part in parts if part)
        return f"/{root}/{self.resource.api_version}/{tail}"

    def action(self, verb: str) -> str:
        """Describe a request in RBAC's words, such as `list pods`, for error messages."""
        what = "/".join(filter(None, (self.resource.full_name, self.subresource)))
        where = f"in namespace {self.namespace}" if self.namespace else ""
        return " ".join(filter(None, (verb, what, self.name, where)))


@dataclass(frozen=True)
class Cluster:
    """A client for one cluster. Its variants, such as `guarded`, share the same connections.

    The end of a `with` block closes those connections.
    """

    transport: Transport
    page_size: int = 2000
    guard: Callable[[], None] | None = None  # runs before each attempt at a write; may raise
    retry: bool = True
    timeout: float | None = None
    dry_run: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()

    def as_dry_run(self) -> "Cluster":
        """Return a client whose writes pass validation and admission, and are not stored."""
        return replace(self, dry_run=True)

    def guarded(self, guard: Callable[[], None]) -> "Cluster":
        """Return a client that calls `guard` before each try at a write, to check the Lease."""
        return replace(self, guard=guard)

    def without_retries(self, timeout: float | None = None) -> "Cluster":
        """Return a client that tries each request once, for what must not be repeated blindly."""
        return replace(self, retry=False, timeout=timeout)

    def get(self, target: Target, struct: type[T]) -> T | None:
        """Return one object, or None if it does not exist."""
        try:
            return self._read(Request("GET", target.path, target.action("get")), struct)
        except NotFoundError:
            return None

    def list(self, target: Target, struct: type[T], **query: str) -> Listing[T]:
        """Return every page of a list, or raise. `query` takes labelSelector and fieldSelector."""
        # A list whose continue token expires starts over: pages of two moments must not be mixed.
        return retrying(ExpiredError, _LIST_ATTEMPTS)(self._list_pages, target, struct, query)

    def watch(
        self,
        target: Target,
        struct: type[T],
        since: str,
        seconds: int,
        until: Interrupter | None = None,
        /,
        **query: str,
    ) -> Iterator[WatchEvent[T]]:
        """Yield the changes after a resourceVersion, for about `seconds`. Raises ExpiredError."""
        action = target.action("watch")
        query |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": str(seconds)}
        request = Request("GET", target.path, action, query, timeout=seconds + 10)
        for line in self.transport.stream_lines(request, until):
            event = _decode(line, _WatchLine, action)
            if event.type == "ERROR":
                status = _decode(event.object, dict, action).get("code", 500)
                raise error_from_reply(action, status, bytes(event.object))
            yield WatchEvent(event.type, _decode(event.object, struct, action))

    def served_versions(self) -> Mapping[str, Sequence[str]]:
        """Return each API group's versions, with the server's preferred version first."""
        reply = self._read(Request("GET", "/apis", "discover the API groups"), dict)
        return {"": ["v1"]} | {
            group["name"]: [version["version"] for version in group["versions"]]
            for group in reply.get("groups", ())
        }

    def serves(self, resource: Resource) -> bool:
        """Return whether the cluster has this kind at this version. Anybody may ask."""
        path = f"/apis/{resource.api_version}" if resource.group else "/api/v1"
        reply = self._read(Request("GET", path, f"discover {resource.api_version}"), dict)
        return any(each.get("name") == resource.plural for each in reply.get("resources", ()))

    def version(self) -> tuple[int, int]:
        """Return the major and minor version of Kubernetes."""
        reply = self._read(Request("GET", "/version", "read the version"), dict)
        found = re.match(r"v?(\d+)\.(\d+)", str(reply.get("gitVersion")))
        if not found:
            raise ClusterError("cannot read the version: the reply is unreadable")
        return int(found[1]), int(found[2])

    def create(self, collection: Target, body: Json) -> Json:
        return self._write("POST", "create", collection, body, _WRITTEN_BY_US)

    def replace(self, target: Target, body: Json) -> Json:
        """Replace an object. Raises ConflictError unless the body's resourceVersion is current."""
        return self._write("PUT", "update", target, body, _WRITTEN_BY_US)

    def apply(self, target: Target, body: Json, *, force: bool = False) -> Json:
        """Apply an object server-side. With `force`, take over the fields of other managers."""
        query = {**_WRITTEN_BY_US, "force": str(force).lower()}
        return self._write("PATCH", "patch", target, body, query, "application/apply-patch+yaml")

    def merge_patch(self, target: Target, patch: Json) -> Json:
        """Patch an object. A resourceVersion or uid in the patch's metadata is a precondition."""
        content_type = "application/merge-patch+json"
        return self._write("PATCH", "patch", target, patch, _WRITTEN_BY_US, content_type)

    def json_patch(self, target: Target, operations: Sequence[Json]) -> Json:
        content_type = "application/json-patch+json"
        return self._write("PATCH", "patch", target, operations, _WRITTEN_BY_US, content_type)

    def delete(self, target: Target, uid: str) -> Json:
        """Delete the object with this uid. Raises ConflictError if another has taken its name."""
        return self._write("DELETE", "delete", target, self._delete_options(uid), {})

    def evict(self, namespace: str, name: str, uid: str) -> None:
        """Ask the Eviction API to remove the pod with this uid, which respects its budgets."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": self._delete_options(uid),
        }
        self._write("POST", "create", Target(PODS, name, namespace, "eviction"), eviction, {})

    def _delete_options(self, uid: str) -> Json:
        # The API server ignores the query's dryRun if there is a body.
        return {"preconditions": {"uid": uid}, **({"dryRun": ["All"]} if self.dry_run else {})}

    def _list_pages(self, target: Target, struct: type[T], query: Mapping[str, str]) -> Listing[T]:
        items: list[T] = []
        query = {**query, "limit": str(self.page_size)}
        while True:
            request = Request("GET", target.path, target.action("list"), query, large=True)
            page: _Page[T] = self._read(request, _Page[struct])  # type: ignore[valid-type]
            items += page.items or ()
            if not page.metadata.token:
                return Listing(items, page.metadata.resource_version)
            query = {**query, "continue": page.metadata.token}

    def _read(self, request: Request, struct: type[T]) -> T:
        body = self.transport.send(replace(request, retry=self.retry, timeout=self.timeout))
        return _decode(body, struct, request.action)

    def _write(
        self,
        method: str,
        verb: str,
        target: Target,
        body: Any,
        query: Mapping[str, str],
        content_type: str = "application/json",
    ) -> Json:
        action, content = target.action(verb), msgspec.json.encode(body)
        query = {**query, "dryRun": "All"} if self.dry_run else query
        request = Request(
            method, target.path, action, query, content, content_type, self.retry, self.timeout
        )
        return _decode(self.transport.send(request, self.guard), dict, action)


def _decode(body: bytes | msgspec.Raw, struct: type[T], action: str) -> T:
    try:
        return msgspec.json.decode(body, type=struct)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ClusterError(f"cannot {action}: the reply is unreadable: {error}") from error


def resource_version(reply: Json) -> str:
    return str(lookup(reply, "metadata", "resourceVersion") or "")
