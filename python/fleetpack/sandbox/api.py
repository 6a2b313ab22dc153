"""A small Kubernetes client on plain dicts, independent of the one that fleetpack uses."""

import builtins
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import msgspec

from fleetpack.sandbox.errors import ApiError
from fleetpack.sandbox.waiting import wait_until

Json = dict[str, Any]

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
TIMEOUT = 60


@dataclass(frozen=True)
class _Resource:
    api_version: str
    plural: str
    namespaced: bool


class Api:
    """Objects are named by kind (`"Pod"`), name and namespace (`default` unless given)."""

    def __init__(self, server: str, authority: Path, token: str) -> None:
        self._http = httpx.Client(
            base_url=server,
            verify=ssl.create_default_context(cafile=authority),
            headers={
                "Authorization": f"Bearer {token}",
                "User-Agent": "fleetpack-sandbox",
                "Accept-Encoding": "identity",
            },
            timeout=TIMEOUT,
            trust_env=False,
        )
        self._resources: dict[str, _Resource] = {}

    def close(self) -> None:
        self._http.close()

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Json]:
        """Objects in `namespace`, or in all; `labels` and `fields` are selectors as in kubectl."""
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
            if error.status != httpx.codes.CONFLICT:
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
        """This very pod, and no later one of its name."""
        name, namespace, uid = (pod["metadata"][key] for key in ("name", "namespace", "uid"))
        self.delete("Pod", name, namespace, grace=grace, uid=uid)

    def evict(self, pod: str, namespace: str = "default") -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.request("POST", self.path("Pod", pod, namespace, "eviction"), eviction)

    def watch(self, kind: str, since: str) -> Iterator[Json]:
        """Yield the events after resource version `since`, until the server ends the watch."""
        path = self.path(kind)
        params = {"watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true"}
        timeout = httpx.Timeout(TIMEOUT, read=None)
        with self._http.stream("GET", path, params=params, timeout=timeout) as response:
            if response.is_error:
                raise ApiError(f"watch {path}", response.status_code, response.read().decode())
            rest = b""
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(msgspec.json.decode, lines)

    def is_ready(self) -> bool:
        try:
            return self._http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        response = self._http.request(
            method,
            path,
            content=None if body is None else msgspec.json.encode(body),
            params=params,
            headers={"Content-Type": "application/json", **(headers or {})},
        )
        if response.is_error:
            is_status = response.headers.get("Content-Type") == "application/json"
            message = response.json().get("message", "") if is_status else response.text
            raise ApiError(f"{method} {path}", response.status_code, message)
        return msgspec.json.decode(response.content, type=Json)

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
