"""Writes what a release stores as fixtures: `python -m tests.released.capture VENV FOLDER`.

VENV has the release installed. Fixtures are never edited: each release gets a folder of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fleetpack.sandbox.cluster import Sandbox
from tests.released import story
from tests.support.proxy import Proxy
from tests.support.repos import GitRepo

WORKLOADS = ("Pod", "ReplicaSet", "Deployment", "PodDisruptionBudget")


def capture(venv, target, scratch):
    program = venv / "bin" / "fleetpack"

    def run(*arguments):
        result = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
        assert result.stdout, result.stderr
        return result.stdout

    def save(name, text):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text)

    def save_list(name, items):
        listing = {"apiVersion": "v1", "kind": "List", "items": items}
        save(name, json.dumps(listing, separators=(",", ":")) + "\n")

    os.environ["FLEETPACK_CACHE_DIR"] = str(scratch / "cache")
    with Sandbox() as sandbox, Proxy(sandbox) as proxy:
        os.environ["KUBECONFIG"] = str(sandbox.kubeconfig)
        api, repo = sandbox.api, GitRepo(scratch)
        run("install", *story.INSTALL)
        story.build_fleet(sandbox.fleet)
        dict(story.cluster_outputs(run, repo, scratch))
        for path, text in repo.contents().items():
            save(f"reports/{path}", text)
        save("snapshot.json", run("snapshot"))
        save_list("records.json", _records(api))
        save_list("drains/held.json", _objects(api))

        sandbox.reset()
        run("install", "--crds-only")
        story.kill_in_mid_surge([program], sandbox, proxy, GitRepo(scratch / "second"))
        save_list("drains/mid-surge.json", _objects(api))
        save("snapshot-mid-surge.json", run("snapshot"))


def _objects(api):
    workloads = [item for kind in WORKLOADS for item in _all(api, kind)]
    records = [item for item in _records(api) if item["kind"] == "ConfigMap"]
    return [*_all(api, "Node"), *workloads, *_all(api, "GpuConsolidationPolicy"), *records]


def _records(api):
    found = [item for kind in ("ConfigMap", "Lease", "ServiceAccount") for item in _all(api, kind)]
    return [item for item in found if item["metadata"]["name"].startswith("fleetpack")]


def _all(api, kind):
    version = api.path(kind).rpartition("/")[0].removeprefix("/apis/").removeprefix("/api/")
    items = [{"apiVersion": version, "kind": kind, **item} for item in api.list(kind)]
    for item in items:
        item["metadata"].pop("managedFields", None)
    return items


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        capture(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
