"""Finds the folders that Flux's Kustomization objects name, and whether we can read them too.

Following a Kustomization wrongly would apply objects that Flux never would, so any doubt leaves
its folder unread.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from fleetpack.kinds.lenient import list_at, mapping_at, text_at
from fleetpack.manifests.folders import is_within, join, normalise
from fleetpack.manifests.recognition import MANAGED, declared_kinds, worth_parsing
from fleetpack.model.names import PREFIX
from fleetpack.support.documents.reading import parse_documents
from fleetpack.support.fields import Json

GROUP = "kustomize.toolkit.fluxcd.io/"

_DECLARED = re.compile(rf"apiVersion\W{{1,5}}{GROUP}")
_OWN_SOURCE = "flux-system"  # what `flux bootstrap` calls the repository that it was run on
_CHANGES_THE_RESULT = ("suspend", "kubeConfig", "components", "namePrefix", "nameSuffix")
_PATCH_FIELDS = ("patches", "patchesStrategicMerge", "patchesJson6902")
_REDIRECTS = re.compile(
    "|".join((*_CHANGES_THE_RESULT, "sourceRef", "spec/path", r"path: *\W?\./"))
)
_NAMESPACED = {kind.resource.kind.lower() for kind in MANAGED.values() if kind.resource.namespaced}


@dataclass(frozen=True)
class FluxPath:
    """The folder that one of Flux's Kustomization objects applies."""

    file: str  # that holds the Kustomization object
    folder: str
    spec: Json
    doubt: str = ""  # of a Kustomization above this one

    @property
    def is_ours(self) -> bool:
        """Return whether the path is in this repository, as far as can be told without Flux."""
        source = mapping_at(self.spec, "sourceRef")
        is_below = is_within(self.folder, posixpath.dirname(self.file))
        return source.get("kind") == "GitRepository" and (
            is_below or source.get("name") == _OWN_SOURCE
        )

    def why_unsafe(self, ours: Iterable[str]) -> str:
        """Say why Flux might get other objects from the folder than we would, or return "".

        `ours` are the texts in the folder that hold our kinds.
        """
        if doubt := self.passed_down():
            return doubt
        for text in ours:
            if "${" in text:
                return "Flux substitutes variables in it"
            if self.spec.get("targetNamespace") and _NAMESPACED.intersection(declared_kinds(text)):
                return "Flux sets its namespace"
        return ""

    def passed_down(self) -> str:
        """Say what makes everything in the folder unsafe, its own Kustomization objects too."""
        if not self.is_ours:
            return "its sourceRef may be another repository"
        for field in _CHANGES_THE_RESULT:
            if self.spec.get(field):
                return f"it sets spec.{field}"
        if PREFIX in str(self.spec.get("commonMetadata")):
            return "it sets our options in spec.commonMetadata"
        patches = (patch for field in _PATCH_FIELDS for patch in list_at(self.spec, field))
        if any(_may_change_ours(patch) or redirects(patch) for patch in patches):
            return "it has patches that may apply"
        return self.doubt


def flux_paths(file: str, text: str, root: str, doubt: str = "") -> Iterator[FluxPath]:
    """Yield the folders that the file's Kustomization objects name, counted from `root`."""
    for document in parse_documents(file, text) if GROUP in text and _DECLARED.search(text) else ():
        value = document.value
        if text_at(value, "apiVersion").startswith(GROUP) and value.get("kind") == "Kustomization":
            folder = normalise(join(root, text_at(value, "spec", "path").lstrip("/")))
            if folder is not None:
                yield FluxPath(file, folder, mapping_at(value, "spec"), doubt)


def redirects(patch: Any) -> bool:
    """Return whether a patch could change where a Kustomization leads, or what it does there."""
    text = patch if isinstance(patch, str) else text_at(patch, "patch")
    whole = text + msgspec.json.encode(patch).decode()
    is_aimed = "Kustomization" in whole or _has_open_target(patch)
    return is_aimed and bool(_REDIRECTS.search(text) or worth_parsing(text))


def _may_change_ours(patch: Any) -> bool:
    text = patch if isinstance(patch, str) else text_at(patch, "patch")
    return _has_open_target(patch) or worth_parsing(text + msgspec.json.encode(patch).decode())


def _has_open_target(patch: Any) -> bool:
    """Return whether a patch's target names no kind, or has a pattern for the kind."""
    target = mapping_at(patch, "target")
    return bool(target) and not text_at(target, "kind").isalnum()
