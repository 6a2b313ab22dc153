"""A small fleet, and pull requests about it on a stand-in for GitHub or GitLab."""

import json

from tests.support.commands import run
from tests.support.objects import evicting_policy, gpu_node, node, pod


def fleet():
    """Return a pool where `n1` is under 25% used, `n2` and `n3` under 50%, and `n3` has a PDB."""
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db", "namespace": "team"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
    }
    return [
        *(node(name) for name in ("n1", "n2", "n3")),
        node("big", 2),
        pod("web", "n1", 0.1, card=0),
        pod("ocr", "n2", 0.3, card=0, namespace="vision"),
        pod("db", "n3", 0.4, card=0),
        *(pod(f"llm-{card}", "big", 0.6, card=card) for card in (0, 1)),
        budget,
    ]


def threshold(percent, **more):
    return {"policy.yaml": evicting_policy(utilizationThresholdPercent=percent, **more)}


def manifests():
    prices = [gpu_node(name, costPerHour="2.50") for name in ("n1", "n2")]
    return threshold(25) | {"nodes.yaml": prices, "README.md": "The fleet.\n"}


class Project:
    """A GitRepo with `manifests()` on main, served by `host`."""

    def __init__(self, repo, host, folder):
        self.repo, self.host = repo, host
        self.snapshot = folder / "snapshot.json"
        self.snapshot.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": fleet()}))
        self.base = repo.commit(manifests())

    def propose(self, files, **fields):
        number = self.host.add_pull(self.base, **fields)
        self.push(number, files)
        return number

    def push(self, number, files):
        pull = self.host.pulls[number]
        self.repo.git("checkout", "--quiet", "-B", f"change-{number}", pull.head_sha)
        pull.head_sha = self.repo.commit(files)
        self.repo.git("update-ref", self.host.head_ref(number), pull.head_sha, bare=True)
        self.repo.git("checkout", "--quiet", "main")

    def merge(self, number):
        pull = self.host.pulls[number]
        self.repo.git("merge", "--quiet", "--no-ff", "--no-edit", pull.head_sha)
        self.repo.git("push", "--quiet", "origin", "main")
        pull.merge_commit = self.repo.tip("main")

    @property
    def options(self):
        return "--repo", self.host.repo_url, "--forge", self.host.kind

    def review(self, number, *arguments, code=0):
        offline = "--snapshot", self.snapshot
        return run("review", *self.options, "--pr", number, *offline, *arguments, code=code)

    def comments(self, number):
        return [comment.body for comment in self.host.pulls[number].comments]

    def states(self, number):
        statuses = self.host.statuses.get(self.host.pulls[number].head_sha, [])
        return [status.state.replace("failed", "failure") for status in statuses]
