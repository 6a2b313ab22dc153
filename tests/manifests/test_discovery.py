"""What is read from a real repository, and what is passed over."""

import json
import os
from pathlib import Path

import pytest

from fleetpack.kinds.crds import definition
from fleetpack.kinds.registry import KINDS
from fleetpack.manifests.loader import load_paths
from tests.support.trees import (
    LINK,
    PASSWORD,
    POLICY,
    SECRET,
    SUBMODULE,
    errors,
    load,
    names,
    policy_text,
    write,
)


def foreign(api_version, kind):
    return f"apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: x}}\nspec: {{}}\n"


NEIGHBOURS = {
    ".github/workflows/ci.yml": "on: push\njobs: {a: {run: ${{ matrix.x }}}}\n",
    ".venv/lib/copy.yaml": POLICY,
    "._a.yaml": b"\0\5\x16\7\xff",
    "ci/gitlab.yml": "test:\n  script: !reference [.setup, script]\n  # GpuConsolidationPolicy\n",
    "chart/Chart.yaml": "apiVersion: v2\nname: chart\n",
    "chart/templates/secret.yaml": SECRET.replace("db", "{{ .Release.Name }}"),
    "values.yaml": "policy:\n  kind: GpuConsolidationPolicy\n  a: 1\n  a: .inf\n",
    "playbook.yml": "- hosts: all\n  vars:\n    x: {{ y }}\n{% if z %}\n",
    "patch.yaml": "- op: add\n  path: /spec/x\n  value: 1\n",
    "tsconfig.json": '{\n  // comment\n  "strict": true,\n}',
    "package.json": '{"name": "dashboard", "kind": "compute"}',
    "package-lock.json": json.dumps({f"package-{n}": {"version": "1"} for n in range(50_000)}),
    "sops.yaml": "apiVersion: ENC[AES256_GCM,data:x]\nkind: ENC[AES256_GCM,data:y]\nsops: {}\n",
    "crypt.yaml": b"\0GITCRYPT\0\x91\xff",
    "secret.yaml": f"{SECRET}---\n{SECRET}",
    "embedded.yaml": "apiVersion: v1\nkind: ConfigMap\ndata:\n  a: " + json.dumps(POLICY),
    "crds.json": "\n".join(json.dumps(definition(kind)) for kind in KINDS),
    "siblings.yaml": "---\n".join(
        [
            foreign("rightsizing.kubex.ai/v1alpha1", "GpuRebalancingPolicy"),
            *(
                foreign("tensor-fusion.ai/v1", kind)
                for kind in ("GPU", "GPUPool", "GPUNodeClass", "GPUNodeClaim")
            ),
            foreign("virtualization.deckhouse.io/v1alpha2", "VirtualMachineSnapshot"),
            foreign("virtualization.deckhouse.io/v1alpha2", "VirtualMachine"),
            foreign("kubevirt.io/v1", "VirtualMachineClone"),
        ]
    ),
    "empty.yaml": "",
    "README.md": POLICY,
    "GUIDE.md": LINK,
}


def test_a_real_repositorys_other_files_cause_no_problem():
    desired = load({**NEIGHBOURS, "fleet/a.yaml": POLICY})
    assert not desired.problems
    assert names(desired) == ["pool-a"]
    assert desired.skipped == {
        "Helm charts": 1,
        "files that are not manifests": 10,
        "hidden paths": 3,
        "objects of other kinds": 11 + len(KINDS),
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", NEIGHBOURS["sops.yaml"]),
        ("a.yaml", NEIGHBOURS["sops.yaml"].encode("utf-16")),
        ("a.json", '{\n\t"kind": "ENC[AES256_GCM,data:y]"\n}'),
        ("a.yaml", NEIGHBOURS["crypt.yaml"]),
        ("a.yaml", "$ANSIBLE_VAULT;1.1;AES256\n6231336539\n"),
        ("nodes.d", LINK),
    ],
)
def test_what_may_hide_a_manifest_is_noted_for_the_prune_brake(name, content):
    assert load({name: content}).unread == [name]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ("items: [ITEM]\napiVersion: v1\nkind: List\nitems: []", "items"),
        ("item: [ITEM]", "a List needs its objects here"),
        ("items: ITEM", "a List needs its objects here"),
    ],
)
def test_a_list_that_would_lose_its_objects_is_an_error(items, cause):
    item = "{apiVersion: tensor-fusion.ai/v1, kind: GPUNode, metadata: {name: a}}"
    [error] = errors(f"apiVersion: v1\nkind: List\n{items.replace('ITEM', item)}\n")
    assert cause in error


def test_our_report_is_never_read_but_manifests_beside_it_are():
    files = {
        "clusters/prod/report.json": '{"objects": [{"kind": "GpuConsolidationPolicy"',
        "clusters/prod/status/gpuconsolidationpolicy/pool-a.yaml": POLICY,
        "clusters/prod/policy.yaml": POLICY,
        "clusters/lab/status/b.yaml": policy_text("b"),
    }
    assert names(load(files)) == ["b", "pool-a"]
    assert names(load(files, "clusters/prod")) == ["pool-a"]


def test_ignore_files_work_like_gitignore():
    files = {
        ".fleetpackignore": "# drafts\r\n*.draft.yaml\r\n/examples/\r\nfleet/old\r\n",
        "fleet/.fleetpackignore": "!keep.draft.yaml\n/local.yaml\n",
        **{
            path: policy_text(name)
            for name, path in {
                "a": "fleet/a.yaml",
                "draft": "fleet/b.draft.yaml",
                "kept": "fleet/keep.draft.yaml",
                "local": "fleet/local.yaml",
                "old": "fleet/old/a.yaml",
                "deep": "fleet/examples/local.yaml",
                "example": "examples/a.yaml",
            }.items()
        },
    }
    assert names(load(files)) == names(load(files, "fleet/")) == ["a", "kept", "deep"]
    assert names(load(files, "examples")) == ["example"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("flet", 'no such file or folder; did you mean "fleet"?'),
        ("fleet/a.yaml/b", "no such file"),
        ("../fleet", "leaves the repository"),
        ("link", "symbolic link"),
        ("link/below", "symbolic link"),
        ("vendor", "submodule"),
    ],
)
def test_a_path_that_cannot_be_read_is_an_error_not_an_empty_source(path, cause):
    [error] = errors({"fleet/a.yaml": POLICY, "link": LINK, "vendor": SUBMODULE}, path)
    assert cause in error


def test_an_unreadable_file_or_folder_is_an_error(tmp_path, monkeypatch):
    write(tmp_path, {"a.yaml": POLICY, "closed/b.yaml": POLICY})
    scandir = os.scandir

    def refuse(path):
        raise PermissionError(13, "Permission denied")

    # File modes would not stop a test that runs as root.
    monkeypatch.setattr("fleetpack.manifests.folders.FileIO", refuse)
    monkeypatch.setattr(os, "scandir", lambda p: (refuse if p.name == "closed" else scandir)(p))
    assert [(Path(error.file).name, error.message) for error in load_paths([tmp_path]).errors] == [
        ("a.yaml", "cannot be read: Permission denied"),
        ("closed", "cannot read this folder: Permission denied"),
    ]


def test_links_on_disk_are_refused_and_leak_nothing(tmp_path):
    write(tmp_path, {"outside/a.yaml": policy_text(PASSWORD), "repo/b.yaml": POLICY})
    repo = tmp_path / "repo"
    (repo / "a.yaml").symlink_to(tmp_path / "outside/a.yaml")
    (repo / "folder").symlink_to(tmp_path / "outside")
    os.mkfifo(repo / "pipe.yaml")
    desired = load_paths([repo])
    assert PASSWORD not in repr(desired)
    assert [(Path(problem.file).name, problem.severity) for problem in desired.problems] == [
        ("a.yaml", "error"),
        ("folder", "warning"),
        ("pipe.yaml", "error"),
    ]
    (repo / ".fleetpackignore").write_text("a.yaml\nfolder\npipe.yaml\n")
    assert not load_paths([repo]).problems


def test_a_loop_of_links_is_an_error(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    assert len(load_paths([tmp_path / "loop"]).errors) == 1


def test_overlapping_paths_read_each_file_once_and_keep_their_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"fleet/a.yaml": POLICY, "b.txt": policy_text("b")}))
    desired = load_paths([Path("fleet"), Path("fleet/a.yaml"), Path("b.txt"), tmp_path])
    assert not desired.problems
    assert [manifest.location.file for manifest in desired.manifests] == ["fleet/a.yaml", "b.txt"]
