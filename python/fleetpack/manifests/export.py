"""Writes a cluster's objects into a folder, so that a plan of that folder changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fleetpack.kinds.base import Kind
from fleetpack.kinds.registry import KINDS
from fleetpack.manifests.discovery import KUSTOMIZATION_FILES
from fleetpack.manifests.editing import Edit, edited_text
from fleetpack.manifests.exported_objects import edits_for, manifest_of, secrets_of
from fleetpack.manifests.loader import collect_paths
from fleetpack.manifests.validation import Collector, Entry
from fleetpack.model.objects import Object
from fleetpack.model.resources import Ref
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.ownership import may_remove
from fleetpack.support.documents.reading import Document
from fleetpack.support.documents.writing import to_yaml
from fleetpack.support.errors import InvalidManifestsError, UsageError
from fleetpack.support.fields import Json, format_path, lookup
from fleetpack.support.files import (
    UNDECODABLE,
    decode,
    encode_like,
    file_name,
    read_bytes,
    save_file,
)
from fleetpack.support.redaction import conceal
from fleetpack.support.wording import listed, one_line

# "proposed": for something that the cluster has but no object describes yet.
Action = Literal["created", "proposed", "updated", "unchanged", "skipped"]


@dataclass(slots=True)
class Exported:
    ref: Ref
    action: Action
    file: str = ""
    message: str = ""


@dataclass
class Export:
    objects: list[Exported] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: dict[Path, bytes] = field(default_factory=dict)

    def write(self) -> None:
        for path, content in self.files.items():
            save_file(path, content)

    def __str__(self) -> str:
        lines = [
            f"{item.action:9} " + ": ".join(filter(None, (str(item.ref), item.file, item.message)))
            for item in self.objects
            if item.action != "unchanged" or item.message
        ]
        counts = Counter(item.action for item in self.objects)
        summary = ", ".join(f"{count:,} {action}" for action, count in counts.items())
        notes = (f"note: {note}" for note in self.notes)
        return "\n".join(
            map(one_line, (*lines, *notes, summary or "The cluster has nothing to export."))
        )


def plan_export(directory: Path, snapshot: Snapshot) -> Export:
    """Work out the files that an export would write, without writing any.

    Raises if the folder has errors, since then nobody knows which objects it holds.
    """
    entries: dict[Ref, Entry] = {}
    if directory.exists():
        if not directory.is_dir():
            raise UsageError(f"{directory} is not a folder")
        collector = collect_paths([directory])
        if (desired := collector.finish()).errors:
            raise InvalidManifestsError(desired.errors)
        entries = collector.entries
    exporter = _Exporter(directory, snapshot, entries)
    for kind in KINDS:
        exporter.add_kind(kind)
    return exporter.finish()


class _Exporter:
    def __init__(self, directory: Path, snapshot: Snapshot, entries: dict[Ref, Entry]) -> None:
        self._directory, self._snapshot, self._entries = directory, snapshot, entries
        self._export = Export()
        # By file, then by the offset of the document.
        self._updates: dict[str, dict[int, list[tuple[Exported, Entry, list[Edit]]]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def add_kind(self, kind: Kind[Any]) -> None:
        objects = sorted(self._snapshot.objects(kind.resource), key=lambda live: live.ref)
        self._export.objects += (self._existing(kind, live) for live in objects)
        known = {live.ref for live in objects} | self._entries.keys()
        for document in kind.discover(self._snapshot):
            metadata = document["metadata"]
            ref = Ref(kind.resource.kind, metadata["name"], metadata.get("namespace", ""))
            if ref not in known:
                self._export.objects.append(self._create(kind, Exported(ref, "proposed"), document))

    def finish(self) -> Export:
        for file, documents in self._updates.items():
            self._update_file(Path(file), documents)
        export = self._export
        if missing := [k.resource.kind for k in KINDS if not self._snapshot.captured(k.resource)]:
            export.notes.append(f"the snapshot did not capture {listed(missing)}")
        has_new = any(item.action in ("created", "proposed") for item in export.objects)
        for name in KUSTOMIZATION_FILES if has_new else ():
            if (path := self._directory / name).exists():
                export.notes.append(f"add the new files to the resources in {path}")
        return export

    def _existing(self, kind: Kind[Any], live: Object) -> Exported:
        ref, entry = live.ref, self._entries.get(live.ref)
        if live.metadata.deletion_timestamp:
            return Exported(ref, "skipped", message="it is being deleted")
        document = manifest_of(kind, live, kind.resource.version)
        notes = list(_secret_notes(kind, live, entry))
        message = "; ".join(note for note, _ in notes)
        if entry is not None:
            return self._update(kind, live, entry, document, message)
        if any(would_be_lost for _, would_be_lost in notes):
            return Exported(ref, "skipped", message=message)
        return self._create(kind, Exported(ref, "created", message=message), document)

    def _create(self, kind: Kind[Any], item: Exported, document: Json) -> Exported:
        if why := _why_invalid(document):
            return Exported(item.ref, "skipped", message=why)
        folder = self._directory / kind.resource.plural
        path = folder / item.ref.namespace / file_name(item.ref.name, ".yaml")
        item.file, content = str(path), to_yaml([document]).encode()
        if any(step.is_symlink() for step in (folder, path.parent, path)):
            item.action, item.message = "skipped", "links are not followed"
        elif not path.exists():
            self._export.files[path] = content
        elif read_bytes(path) == content:
            item.action, item.message = "unchanged", "an ignore file or kustomization leaves it out"
        else:
            item.action, item.message = "skipped", "this file holds something else, or is left out"
        return item

    def _update(
        self, kind: Kind[Any], live: Object, entry: Entry, document: Json, message: str
    ) -> Exported:
        item = Exported(live.ref, "unchanged", entry.document.file, message)
        installed = self._snapshot.definitions.get(kind.resource.key)
        if not (edits := edits_for(kind, entry.value, live, installed)):
            return item
        fields = listed([format_path(edit.path) for edit in edits])
        if entry.built_by:
            item.action = "skipped"
            item.message = f"{entry.built_by} builds it, so change {fields} by hand"
        elif why := _why_invalid(document):
            item.action, item.message = "skipped", why
        else:
            item.action, item.message = "updated", "; ".join(filter(None, (fields, message)))
            edits = [Edit(entry.prefix + edit.path, edit.value) for edit in edits]
            self._updates[item.file][entry.document.offset].append((item, entry, edits))
        return item

    def _update_file(
        self, path: Path, documents: dict[int, list[tuple[Exported, Entry, list[Edit]]]]
    ) -> None:
        data = read_bytes(path)
        text = decode(data)
        damaged = UNDECODABLE in text
        parts: list[str] = []
        done = 0
        for offset, updates in sorted(documents.items()):
            document = updates[0][1].document
            edits = [edit for _, _, edits in updates for edit in edits]
            intact = not damaged and text.startswith(document.text, offset)
            if intact and (edited := edited_text(document, edits)):
                parts += (text[done:offset], edited)
                done = offset + len(document.text)
                continue
            why = "the file is not UTF-8" if damaged else "an edit would change other fields too"
            for item, _, _ in updates:
                item.action, item.message = "skipped", f"{why}, so change by hand: {item.message}"
        if parts:
            self._export.files[path] = encode_like("".join(parts) + text[done:], data)


def _secret_notes(kind: Kind[Any], live: Object, entry: Entry | None) -> Iterator[tuple[str, bool]]:
    """Yield a note for each secret field, and whether a pass would remove it from the cluster."""
    for path, digest in secrets_of(kind, live):
        name = format_path(path)
        written = lookup(entry.value, *map(str, path)) if entry else None
        if written is not None:
            if conceal(written) != digest:
                yield f"{name} differs, and is never exported: change it by hand", False
        elif may_remove(live, path):
            yield (
                f"{name} may hold credentials and is never exported, but a pass would remove it "
                "from an object whose manifest lacks it: write it by hand",
                True,
            )
        else:
            yield f"{name} may hold credentials, so it is left out; it stays in the cluster", False


def _why_invalid(document: Json) -> str | None:
    """Say why an object's manifest would be invalid, which would stop every pass."""
    collector = Collector()
    collector.add(Entry(document, Document("", "", 1)))
    errors = collector.finish().errors
    return (
        f"its manifest would be invalid: {errors[0].field}: {errors[0].message}" if errors else None
    )
