"""Direct access to the sandbox's etcd, through its JSON gateway."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping

import msgspec

from fleetpack.sandbox.api import TIMEOUT, Json
from fleetpack.sandbox.errors import ApiError
from fleetpack.support.http import HttpClient, HttpError

PREFIX = "/registry/"
BATCH = 50  # well within etcd's limits on a transaction


class Etcd:
    def __init__(self, url: str) -> None:
        self.url = url
        self._http = HttpClient(tls=None)

    def close(self) -> None:
        self._http.close()

    def has_member(self, name: str) -> bool:
        try:
            members = self._call("cluster/member/list", {})["members"]
        except (HttpError, ApiError):
            return False
        return any(member.get("name") == name for member in members)

    def objects(self) -> set[str]:
        """Return one key for each Kubernetes object, such as `pods/default/web`."""
        # "0" follows "/", so this range is everything under the prefix.
        span = {"key": _encode(PREFIX), "range_end": _encode(PREFIX[:-1] + "0")}
        entries = self._call("kv/range", span | {"keys_only": True}).get("kvs", ())
        return {b64decode(entry["key"]).decode().removeprefix(PREFIX) for entry in entries}

    def put_in_bulk(self, objects: Mapping[str, Json]) -> None:
        values = {
            key: b64encode(msgspec.json.encode(item)).decode() for key, item in objects.items()
        }
        self._commit([{"request_put": _key(key) | {"value": values[key]}} for key in values])

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._call("kv/deleterange", _key(key))

    def delete_in_bulk(self, keys: Iterable[str]) -> None:
        self._commit([{"request_delete_range": _key(key)} for key in keys])

    def _commit(self, operations: list[Json]) -> None:
        """Write the operations in batches.

        A batch shares one resource version, so a watch that resumes within it misses the rest.
        Watchers that resume instead of listing afresh must be stopped meanwhile.
        """
        for start in range(0, len(operations), BATCH):
            self._call("kv/txn", {"success": operations[start : start + BATCH]})

    def _call(self, method: str, body: Json) -> Json:
        url = f"{self.url}/v3/{method}"
        reply = self._http.fetch("POST", url, {}, msgspec.json.encode(body), timeout=TIMEOUT)
        if not reply.is_success:
            raise ApiError(f"POST {url}", reply.status, reply.body.decode())
        return msgspec.json.decode(reply.body, type=Json)


def _key(key: str) -> Json:
    return {"key": _encode(PREFIX + key)}


def _encode(key: str) -> str:
    return b64encode(key.encode()).decode()
