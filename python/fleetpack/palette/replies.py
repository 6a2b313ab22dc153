"""Reads Palette's replies, in which any field may be missing, null or of another type."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetpack.kinds.lenient import integer_at, list_at, mapping_at, records_at, text_at
from fleetpack.model.edge_hosts import EdgeHost, HostGpu, HostListing, HostNic
from fleetpack.support.documents.reading import read_data_file
from fleetpack.support.errors import UsageError
from fleetpack.support.fields import Json, lookup

_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(\.0*)?")
_SHAPES: dict[str, tuple[type, str]] = {
    "metadata.labels": (dict, "a mapping"),
    "spec.device": (dict, "a mapping"),
    "spec.device.cpu": (dict, 'a mapping with "cores"'),
    "spec.device.gpus": (list, "a list"),
    "spec.device.nics": (list, "a list"),
    "status.state": (str, "text"),
    "status.health": (dict, 'a mapping with "state"'),
    "status.health.state": (str, "text"),
}
_WORDS = {
    "status.state": ("ready", "in-use", "unpaired"),
    "status.health.state": ("healthy", "unhealthy"),
    "spec.device.archType": ("amd64", "arm64"),
}


class PaletteError(Exception):
    """A listing failed. The message goes into a status, so it must not vary between attempts."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason  # of the Ready condition


@dataclass(frozen=True, slots=True)
class Page:
    items: dict[str, Json]  # by UID
    next_token: str
    total: int | None  # over all pages


def read_page(reply: Any) -> Page:
    # Some other service's JSON must not pass for an empty fleet.
    is_list = isinstance(reply, dict) and ("items" in reply or "listmeta" in reply)
    if not is_list or not isinstance(reply.get("items"), list | None):
        raise PaletteError("InvalidReply", "The reply is not a list of edge hosts.")
    items = {_uid(item): item for item in list_at(reply, "items")}
    if "" in items:
        raise PaletteError("InvalidReply", "The reply lists an edge host without a UID.")
    total = integer_at(reply, "listmeta", "count") or None
    return Page(items, text_at(reply, "listmeta", "continue"), total)


def _uid(item: Any) -> str:
    return text_at(item, "metadata", "uid") or text_at(item, "metadata", "name")


def read_host(item: Json) -> EdgeHost:
    device = mapping_at(item, "spec", "device")
    return EdgeHost(
        uid=_uid(item),
        tags={key: _as_text(tag) for key, tag in mapping_at(item, "metadata", "labels").items()},
        architecture=_word(device, "archType") or "amd64",
        cpu_cores=_whole_number(lookup(device, "cpu", "cores")) or 0,
        gpus=tuple(map(_gpu, records_at(device, "gpus"))),
        nics=tuple(map(_nic, records_at(device, "nics"))),
        state=_word(item, "status", "state"),
        health=_word(item, "status", "health", "state"),
        in_cluster=any(
            list_at(item, "status", key) for key in ("inUseClustersRef", "inUseClusters")
        ),
    )


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, int | float) else ""


def _whole_number(value: Any) -> int | None:
    """Read a count that may be written `8`, `8.0` or `"8"`."""
    digits = _WHOLE_NUMBER.fullmatch(_as_text(value).strip())
    return int(digits[1]) if digits else None


def _word(document: Json, *keys: str) -> str:
    """Return a state as the API spells it. The console shows `Healthy` and `In Use`."""
    word = re.sub(r"[\s_-]+", "-", text_at(document, *keys).strip().lower())
    return "in-use" if word == "inuse" else word


def _gpu(gpu: Json) -> HostGpu:
    return HostGpu(
        model=text_at(gpu, "model").strip(),
        count=_whole_number(gpu.get("gpuCount")) or 0,
        memory=_as_text(gpu.get("memory")),
    )


def _nic(nic: Json) -> HostNic:
    return HostNic(
        name=text_at(nic, "nicName"),
        ip=text_at(nic, "ip"),
        subnet=text_at(nic, "subnet"),
        gateway=text_at(nic, "gateway"),
        dns=tuple(server for server in list_at(nic, "dns") if server and isinstance(server, str)),
        mac_address=text_at(nic, "macAddr"),
        is_default=_as_text(nic.get("isDefault")).lower() == "true",
    )


def read_hosts_file(path: str | Path) -> HostListing:
    """Read a saved reply of Palette's search, or a JSON array of all its pages."""
    document = read_data_file(path)
    try:
        pages = [read_page(reply) for reply in (document if type(document) is list else [document])]
    except PaletteError as error:
        raise UsageError(f"{path}: {error}") from error
    items = {uid: item for page in pages for uid, item in page.items.items()}
    if not pages or pages[-1].next_token or len(items) < (pages[-1].total or 0):
        raise UsageError(f"{path} is only part of the list: save all its pages in one JSON array")
    for uid, item in items.items():
        for field, wanted in _wrong_fields(item):
            raise UsageError(f"{path}: host {uid}: {field} must be {wanted}")
    return HostListing(tuple(read_host(items[uid]) for uid in sorted(items)))


def _wrong_fields(item: Json) -> Iterator[tuple[str, str]]:
    """Yield each field of the wrong shape, with what it must be.

    People edit saved replies, and what they mistype must not silently count as absent.
    """
    for dotted, (shape, wanted) in _SHAPES.items():
        if not isinstance(lookup(item, *dotted.split(".")), shape | None):
            yield dotted, wanted
    for dotted, words in _WORDS.items():
        if (word := _word(item, *dotted.split("."))) and word not in words:
            yield dotted, f"{' or '.join(words)}, not {word[:40]!r}"
    device = mapping_at(item, "spec", "device")
    counts = {"cpu.cores": lookup(device, "cpu", "cores")}
    for index, gpu in enumerate(records_at(device, "gpus")):
        counts[f"gpus[{index}].gpuCount"] = gpu.get("gpuCount")
    for field, value in counts.items():
        if value is not None and _whole_number(value) is None:
            yield f"spec.device.{field}", "a whole number"
