"""A small Kubernetes client on plain dicts, independent of the one that fleetpack uses."""

import builtins
import ssl
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from urllib3 import BaseHTTPResponse

from fleetpack.sandbox.errors import ApiError
from fleetpack.sandbox.waiting import wait_until
from fleetpack.support import http

Json = dict[str, Any]

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
TIMEOUT = 60


@dataclass(frozen=True)
class _Resource:
    api_version: str
    plural: str
    namespaced: bool


class Api:
    """Reads and writes objects by kind (`"Pod"`), name and namespace (`default` unless given)."""

    def __init__(self, server: str, authority: Path, token: str) -> None:
        self._server = server
        self._http = http.HttpClient(ssl.create_default_context(cafile=authority))
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "fleetpack-sandbox"}
        self._is_closed = False
        self._resources: dict[str, _Resource] = {}

    def close(self) -> None:
        self._is_closed = True
        self._http.close()

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Json]:
        """Return the objects in `namespace`, or in all, that meet kubectl-style selectors."""
        params = {"labelSelector": labels, "fieldSelector": fields}
        items = self.request("GET", self.path(kind, None, namespace), params=params)["items"]
        header = {"apiVersion": self._resource(kind).api_version, "kind": kind}
        return [header | item for item in items]

    def create(self, document: Json) -> Json:
        namespace = document["metadata"].get("namespace") or "default"
        return self.request("POST", self.path(document["kind"], None, namespace), document)

    def create_if_missing(self, document: Json) -> None:
        try:
            self.create(document)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    def patch(
        self,
        kind: str,
        name: str,
        patch: Json,
        namespace: str | None = None,
        *,
        subresource: str = "",
        manager: str = "fleetpack-sandbox",
    ) -> Json:
        """Send a JSON merge patch: lists are replaced, and `None` removes a key."""
        return self.request(
            "PATCH",
            self.path(kind, name, namespace, subresource),
            patch,
            params={"fieldManager": manager},
            headers={"Content-Type": "application/merge-patch+json"},
        )

    def apply(self, document: Json, *, manager: str, subresource: str = "") -> Json:
        """Apply server-side, taking over any field that another manager owns."""
        metadata = document["metadata"]
        return self.request(
            "PATCH",
            self.path(document["kind"], metadata["name"], metadata.get("namespace"), subresource),
            document,
            params={"fieldManager": manager, "force": "true"},
            headers={"Content-Type": "application/apply-patch+yaml"},
        )

    def delete(
        self,
        kind: str,
        name: str,
        namespace: str | None = None,
        *,
        grace: int | None = None,
        uid: str | None = None,
    ) -> None:
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": uid}}
        self.request("DELETE", self.path(kind, name, namespace), options)

    def delete_pod(self, pod: Json, *, grace: int | None = None) -> None:
        """Delete this very pod, and never a later pod of the same name."""
        name, namespace, uid = (pod["metadata"][key] for key in ("name", "namespace", "uid"))
        self.delete("Pod", name, namespace, grace=grace, uid=uid)

    def evict(self, pod: str, namespace: str = "default") -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.request("POST", self.path("Pod", pod, namespace, "eviction"), eviction)

    def watch(self, kind: str, since: str) -> Iterator[Json]:
        """Yield the events after resource version `since`, until the server ends the watch."""
        path = self.path(kind)
        params = {"watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true"}
        with self._send("GET", path, params, timeout=None) as response:
            if response.status >= HTTPStatus.BAD_REQUEST:
                raise ApiError(f"watch {path}", response.status, response.read().decode())
            yield from map(msgspec.json.decode, http.lines(response))

    def is_ready(self) -> bool:
        try:
            with self._send("GET", "/readyz") as response:
                return response.status == HTTPStatus.OK
        except http.HttpError:
            return False

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> Json:
        """Send a request, and return the decoded reply.

        Raises ApiError for a refusal, and `http.HttpError` if no answer comes.
        """
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json", **(headers or {})}
        with self._send(method, path, params, content, headers, timeout) as response:
            answer = response.read().decode()
        if response.status >= HTTPStatus.BAD_REQUEST:
            is_status = response.headers.get("Content-Type") == "application/json"
            message = msgspec.json.decode(answer).get("message", "") if is_status else answer
            raise ApiError(f"{method} {path}", response.status, message)
        return msgspec.json.decode(answer, type=Json)

    def _send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = TIMEOUT,
    ) -> AbstractContextManager[BaseHTTPResponse]:
        if self._is_closed:  # this ends the threads that are still at work
            raise http.NotConnectedError("the client is closed")
        url = self._server + path + (f"?{urlencode(params)}" if params else "")
        headers = {**self._headers, **(headers or {})}
        return self._http.stream(method, url, headers, content, timeout=timeout)

    def path(
        self,
        kind: str,
        name: str | None = None,
        namespace: str | None = None,
        subresource: str = "",
    ) -> str:
        resource = self._resource(kind)
        parts = ["/apis" if "/" in resource.api_version else "/api", resource.api_version]
        if resource.namespaced and (name or namespace):
            parts += ["namespaces", namespace or "default"]
        return "/".join(part for part in (*parts, resource.plural, name, subresource) if part)

    def forget_kinds(self) -> None:
        self._resources = {}

    def _resource(self, kind: str) -> _Resource:
        # A new CRD takes a moment to be served.
        return self._resources.get(kind) or wait_until(
            lambda: self._discover().get(kind), f"the API server to serve kind {kind}", timeout=15
        )

    def _discover(self) -> dict[str, _Resource]:
        found: dict[str, _Resource] = {}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": DISCOVERY})["items"]:
                for kind, resource in _resources_of(group):
                    found.setdefault(kind, resource)  # the preferred version comes first
        self._resources = found
        return found


def _resources_of(group: Json) -> Iterator[tuple[str, _Resource]]:
    for version in group.get("versions", ()):
        api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
        for entry in version.get("resources", ()):
            if kind := (entry.get("responseKind") or {}).get("kind"):
                namespaced = entry["scope"] == "Namespaced"
                yield kind, _Resource(api_version, entry["resource"], namespaced)
