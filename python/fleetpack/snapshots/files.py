"""Reads and writes snapshot files: kubectl's Lists, and the same with one more block of ours."""

import dataclasses
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from fnmatch import translate
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from fleetpack.kinds.crds import served_by
from fleetpack.model import resources
from fleetpack.model.history import HISTORY_FORMAT, PAUSE_FORMAT, History, Pause
from fleetpack.model.inventory import INVENTORY_FORMAT, Inventory
from fleetpack.model.names import MANIFEST_COPIES
from fleetpack.model.objects import Definition, Object
from fleetpack.model.resources import Resource, resource_key
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.planning.needs import needs
from fleetpack.snapshots.dumps import CUT_OFF, HOW, files_of, objects_only, read_dump
from fleetpack.snapshots.gaps import why_pods_are_missing
from fleetpack.support import limits
from fleetpack.support.documents.conversion import convert_leniently
from fleetpack.support.documents.reading import is_cut_short, parse_documents
from fleetpack.support.documents.yaml_values import Unquoted
from fleetpack.support.errors import UsageError, require_format
from fleetpack.support.fields import Json, keep_only, lookup, replace_at
from fleetpack.support.files import UNDECODABLE, decode
from fleetpack.support.records import Record
from fleetpack.support.redaction import conceal
from fleetpack.support.times import now

SNAPSHOT_FORMAT = 1


class _Block(Record, frozen=True, kw_only=True):
    """What our snapshot adds to a List, since the objects alone cannot say it."""

    format: int
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    captured: tuple[str, ...]
    definitions: dict[str, Definition] = {}
    history: History = msgspec.field(default_factory=History)
    pause: Pause | None = None
    inventory: Inventory | None = None
    own_node: str | None = None
    probes: bool = False  # whether the pods' probes were saved


class _Header(Struct, rename="camel", gc=False):
    api_version: str | None = None
    kind: str | None = None


class _List(_Header, gc=True):
    items: list[Raw] | None = None
    metadata: Json | None = None
    fleetpack: Any = None


_HEADER = msgspec.json.Decoder(_Header)
_WITH_SPELLINGS = msgspec.json.Decoder(float_hook=lambda text: Unquoted(text, float(text)))


def read_snapshots(
    paths: Iterable[str | Path], required: Sequence[Resource] = (resources.NODES, resources.PODS)
) -> Snapshot:
    """Return one snapshot from all the files. Of two copies of an object, the later counts.

    Raises UsageError if a file can't be read, or if the files lack a `required` kind.
    """
    given = [Path(path) for path in paths]
    reader = _Reader()
    for path in given:
        for file in files_of(path):
            reader.read(file)
    for resource in required:
        if resource.key not in reader.items:
            raise UsageError(
                f"{', '.join(map(str, given))}: no {resource.kind}s were captured, and a plan "
                f"without them would mislead: add a snapshot that has them, or {HOW}"
            )
    block = reader.block or _Block(format=SNAPSHOT_FORMAT, time=now(), captured=())
    snapshot = Snapshot(
        time=block.time,
        items={key: list(found.values()) for key, found in reader.items.items()},
        definitions=reader.definitions,
        history=block.history,
        pause=block.pause,
        inventory=block.inventory,
        own_node=block.own_node,
        shows_probes=reader.block is None or block.probes,
    )
    if reader.block:  # we list everything ourselves, and write down when
        return snapshot
    sign = reader.sign_of_a_gap() or why_pods_are_missing(
        snapshot, from_kubectl=reader.from_kubectl
    )
    return dataclasses.replace(snapshot, dated=False, missing_pods=sign)


class _Reader:
    """Gathers the objects that planning reads, from one file after another."""

    def __init__(self) -> None:
        self.items: dict[str, dict[tuple[str, str], Any]] = {}
        self.definitions: dict[str, Definition] = {}
        self.block: _Block | None = None
        self._needs = {need.resource.key: need for need in needs()}
        self._decoders = {
            key: msgspec.json.Decoder(need.struct) for key, need in self._needs.items()
        }
        self._by_letters = {
            _letters(name): need.resource
            for need in self._needs.values()
            for name in (need.resource.kind, need.resource.plural)
        }
        self._file = ""
        self.from_kubectl = False  # a list has a resourceVersion, if only kubectl's empty one
        self._cut_off = ""  # the file whose List has no end
        self._lists: Counter[str] = Counter()  # by kind

    def sign_of_a_gap(self) -> str:
        """Return what the form of the files says of missing pods, or "" if it says nothing."""
        if self._cut_off:
            return f"{self._cut_off} is cut off, since its list has no end: make it again"
        # `cluster-info dump` prints one list of each kind for a namespace, and by default only for
        # two namespaces. Every cluster has four of its own.
        if self._lists["NodeList"] and 0 < self._lists["PodList"] == self._lists["EventList"] <= 2:
            return "`cluster-info dump` covers only two namespaces unless you add --all-namespaces"
        return ""

    def read(self, path: Path) -> None:
        self._file = str(path)
        data = read_dump(path)
        if self._json_list(data):
            return
        if len(data) > limits.PARSED_SNAPSHOT_BYTES:
            raise UsageError(
                f"{path} {limits.too_large(limits.PARSED_SNAPSHOT_BYTES)} for a snapshot that is "
                f"not one whole JSON List in UTF-8: {HOW}"
            )
        text = objects_only(decode(data))
        del data
        if UNDECODABLE in text or not self._json_list(text):
            self._documents(text)

    def _json_list(self, content: bytes | str) -> bool:
        """Read one JSON List, decoding only what planning reads. Return False for anything else."""
        try:
            listing = msgspec.json.decode(content, type=_List)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            return False
        if listing.items is not None:
            self._list(listing, listing.items)
        return listing.items is not None

    def _documents(self, text: str) -> None:
        empty, most = True, limits.SNAPSHOT_VALUES
        for document in parse_documents(
            self._file, text, spellings=True, most_values=most, may_be_cut=True
        ):
            if is_cut_short(document.error):
                raise UsageError(f"{document.problems[0]} {CUT_OFF}")
            document.require_sound()
            if document.value is not None:
                empty = False
                self._value(document.value, f"line {document.location.line}")
        if empty:
            raise UsageError(f"{self._file} is empty: {HOW}")

    def _value(self, value: Any, where: str) -> None:
        if isinstance(value, list):
            self._list(_List(), value)
        elif isinstance(value, dict) and "items" in value:
            items = value["items"] or []
            if not isinstance(items, list):
                raise UsageError(f"{self._file}: {where}: items must be a list")
            # kubectl sorts the keys, so its YAML names a List's kind only after the last item.
            if list(value) == ["apiVersion", "items"] and items:
                self._cut_off = self._file
                items = items[:-1] or items  # the last may be only the start of an object
            self._list(self._convert({**value, "items": None}, _List, where), items)
        else:
            self._item(value, _Header(), where)

    def _list(self, listing: _List, items: Sequence[Any]) -> None:
        if lookup(listing.metadata, "continue"):
            raise UsageError(f"{self._file} holds only one page of a longer list: {HOW}")
        self._lists[listing.kind or ""] += 1
        self.from_kubectl |= lookup(listing.metadata, "resourceVersion") is not None
        if listing.fleetpack is not None:
            self._read_block(listing.fleetpack)
        # The API's own lists, such as PodList, name the kind once for all their items.
        implied = _Header(listing.api_version, (listing.kind or "").removesuffix("List"))
        if (key := resource_key(implied.api_version or "", implied.kind or "")) in self._needs:
            self.items.setdefault(key, {})
        for index, item in enumerate(items):
            self._item(item, implied, f"items[{index}]")

    def _item(self, item: Any, implied: _Header, where: str) -> None:
        header = self._decode(item, _HEADER, where)
        kind, api_version = header.kind or implied.kind, header.api_version or implied.api_version
        if not kind or not api_version:
            raise UsageError(
                f"{self._file}: {where} is not a Kubernetes object, since it has no "
                f"{'apiVersion' if kind else 'kind'}: {HOW}"
            )
        key = resource_key(api_version, kind)
        if need := self._needs.get(key):
            found = self._decode(item, self._decoders[key], where)
            metadata = found.metadata
            if not metadata.name:
                raise UsageError(f"{self._file}: {where} has an empty name")
            if need.resource.namespaced != bool(metadata.namespace):
                metadata.namespace = "default" if need.resource.namespaced else ""
            if type(found) is Object:
                found.api_version, found.kind = api_version, kind
            self.items.setdefault(key, {})[metadata.namespace, metadata.name] = found
        elif key == resources.CRDS.key:
            self._define(self._decode(item, msgspec.json.Decoder(Object), where))
        elif header.kind and kind.endswith("List"):
            nested = (
                self._decode(item, msgspec.json.Decoder(), where) if type(item) is Raw else item
            )
            if "items" in nested:
                self._value(nested, where)
        elif meant := self._by_letters.get(_letters(kind)):
            self._refuse_near_miss(meant, api_version, kind, where)

    def _refuse_near_miss(self, meant: Resource, api_version: str, kind: str, where: str) -> None:
        """Raise for a mistyped kind. Skipping a mistyped Pod would make its node look emptier."""
        if _letters(api_version.rpartition("/")[0]) in ("", _letters(meant.group)):
            raise UsageError(
                f'{self._file}: {where}: unknown kind "{kind}" in "{api_version}"; '
                f'did you mean "{meant.kind}" in "{meant.api_version}"?'
            )

    def _decode(self, item: Any, decoder: msgspec.json.Decoder[Any], where: str) -> Any:
        if type(item) is Raw:
            try:
                try:
                    return decoder.decode(item)
                except msgspec.ValidationError:
                    item = _WITH_SPELLINGS.decode(item)
            except (ValueError, RecursionError, msgspec.MsgspecError) as error:
                cause = "is not UTF-8 text" if "utf-8" in str(error).lower() else f"is bad: {error}"
                raise UsageError(f"{self._file}: {where} {cause}") from None
        return self._convert(item, decoder.type, where)

    def _convert(self, value: Any, struct: Any, where: str) -> Any:
        if not isinstance(value, dict):
            raise UsageError(f"{self._file}: {where} is not a Kubernetes object: {HOW}")
        try:
            return convert_leniently(value, struct)
        except msgspec.ValidationError as error:
            name = lookup(value, "metadata", "name")
            named = f" ({name})" if isinstance(name, str) else ""
            cause = str(error).replace("`$.", "`").replace(" - at ", " at ")
            raise UsageError(f"{self._file}: {where}{named}: {cause}") from None

    def _read_block(self, block: Any) -> None:
        for keys, newest in (
            ((), SNAPSHOT_FORMAT),
            (("history",), HISTORY_FORMAT),
            (("pause",), PAUSE_FORMAT),
            (("inventory",), INVENTORY_FORMAT),
        ):
            if isinstance(found := lookup(block, *keys, "format"), int):
                require_format(" ".join((f"the snapshot {self._file}", *keys)), found, newest)
        self.block = parsed = self._convert(block, _Block, "the fleetpack block")
        self.definitions.update(parsed.definitions)
        for key in parsed.captured:
            self.items.setdefault(key, {})

    def _define(self, crd: Object) -> None:
        key = f"{lookup(crd.spec, 'names', 'kind')}.{crd.spec.get('group')}"
        if need := self._needs.get(key):
            served = served_by(crd)
            if name := next((name for name in need.managed_versions if name in served), None):
                self.definitions[key] = served[name]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def encode_snapshot(snapshot: Snapshot) -> bytes:
    """Return the snapshot as a List, one object a line, with no more than planning reads."""
    captured = [need for need in needs() if snapshot.captured(need.resource)]
    block = _Block(
        format=SNAPSHOT_FORMAT,
        time=snapshot.time,
        captured=tuple(need.resource.key for need in captured),
        definitions=dict(snapshot.definitions),
        history=snapshot.history,
        pause=snapshot.pause,
        inventory=snapshot.inventory,
        own_node=snapshot.own_node,
        probes=snapshot.shows_probes,
    )
    output, separator = io.BytesIO(), b"\n"
    output.write(b'{"apiVersion":"v1","kind":"List",\n"fleetpack":')
    output.write(msgspec.json.encode(block) + b',\n"items":[')
    for need in captured:
        for line in _encode(need, snapshot.objects(need.resource)):
            output.write(separator + line)
            separator = b",\n"
    output.write(b"\n]}\n")
    return output.getvalue()


def _encode(need: Need, items: Iterable[Any]) -> Iterator[bytes]:
    header = msgspec.json.encode(_Header(need.resource.api_version, need.resource.kind))[:-1]
    wanted = re.compile("|".join(map(translate, need.annotations)) or "(?!)").match
    for item in items:
        annotations = {
            key: value
            for key, value in item.metadata.annotations.items()
            if wanted(key) and key not in MANIFEST_COPIES
        }
        kept = replace(item, metadata=replace(item.metadata, annotations=annotations))
        if isinstance(kept, Object):
            yield msgspec.json.encode(_trimmed(kept, need))
        else:
            yield header + b"," + msgspec.json.encode(kept)[1:]


def _trimmed(item: Object, need: Need) -> Object:
    content, metadata = {"spec": item.spec, "status": item.status}, item.metadata
    if need.fields is not None:
        content, metadata = keep_only(content, need.fields), replace(metadata, managed_fields=())
    for path in need.secret_fields:
        content = replace_at(content, path, conceal)
    return Object(
        metadata=metadata,
        api_version=item.api_version or need.resource.api_version,
        kind=need.resource.kind,
        spec=content.get("spec", {}),
        status=content.get("status", {}),
    )
