"""Manifests as text, and trees of files to load them from."""

from fleetpack.manifests.loader import load_tree
from fleetpack.support.files import FileEntry

POLICY = """\
apiVersion: rightsizing.kubex.ai/v1alpha1
kind: GpuConsolidationPolicy
metadata:
  name: pool-a
spec:
  experimental:
    gpuKaiContract: v1alpha1-2026-07
  nodeSelector:
    matchLabels:
      pool: a
"""
PASSWORD = "hunter2-correct-horse"
SECRET = f"apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n  key: {PASSWORD}\n"
LINK, SUBMODULE = object(), object()


def policy_text(name="pool-a", metadata="", spec=""):
    return POLICY.replace("  name: pool-a\n", f"  name: {name}\n{metadata}") + spec


class MemoryTree:
    def __init__(self, files):
        self.files = {
            path: content.encode() if isinstance(content, str) else content
            for path, content in files.items()
        }

    def entries(self):
        types = {LINK: "symlink", SUBMODULE: "submodule"}
        return [
            FileEntry(path, 0, types[content])
            if content in types
            else FileEntry(path, len(content))
            for path, content in sorted(self.files.items())
        ]

    def read(self, paths):
        return ((path, bytes(self.files[path])) for path in paths)


def load(files, path="."):
    """Load manifests from a mapping of paths to contents, or from the content of one file."""
    return load_tree(MemoryTree(files if isinstance(files, dict) else {"a.yaml": files}), path)


def names(desired):
    assert not desired.errors, desired.errors
    return [manifest.ref.name for manifest in desired.manifests]


def errors(files, path="."):
    return [str(problem) for problem in load(files, path).errors]


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
