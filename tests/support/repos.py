"""A real Git repository to commit manifests to and read reports from."""

import contextlib
import csv
import json
import subprocess

import yaml

REPORTS = "fleetpack-reports"


def _encoded(content):
    if isinstance(content, bytes):
        return content
    documents = content if isinstance(content, list) else [content]
    return (content if isinstance(content, str) else yaml.safe_dump_all(documents)).encode()


class GitRepo:
    """A bare repository at `url`, and a work tree that pushes to its `main`."""

    def __init__(self, folder):
        self.bare, self.work = folder / "fleet.git", folder / "fleet"
        self.url = self.bare.as_uri()
        self.work.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--initial-branch=main", str(self.bare))
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("remote", "add", "origin", self.url)

    def git(self, *arguments, bare=False, stdin=None):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        folder = self.bare if bare else self.work
        command = ["git", "-C", str(folder), *identity, *arguments]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def commit(self, files, message="Change the fleet", *, to=None):
        """Commit and push the files, and return the commit's id.

        `files` maps paths to bytes, text, a document, a list of documents, or None to delete.
        """
        for name, content in files.items():
            path = self.work / name
            if content is None:
                path.unlink()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_encoded(content))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.push(to)

    def push(self, to=None):
        """Push to the branch that is checked out, or by force to the ref `to`."""
        self.git("push", "--quiet", "origin", f"+HEAD:{to}" if to else "HEAD")
        return self.head()

    @contextlib.contextmanager
    def refusing_pushes(self):
        hook = self.bare / "hooks" / "pre-receive"
        hook.write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
        yield
        hook.unlink()

    def head(self):
        return self.git("rev-parse", "HEAD").strip()

    def remote(self, *arguments, stdin=None):
        """Run Git in the bare repository, and return its one line of output."""
        return self.git(*arguments, bare=True, stdin=stdin).strip()

    def tip(self, branch=REPORTS):
        ref = f"refs/heads/{branch}"
        return self.remote("for-each-ref", "--format=%(objectname)", ref) or None

    def subjects(self, branch=REPORTS):
        """Return the subjects of the branch's commits, newest first."""
        return self.git("log", "--format=%s", branch, bare=True).splitlines()

    def files(self, branch=REPORTS):
        return self.git("ls-tree", "-r", "-z", "--name-only", branch, bare=True).split("\0")[:-1]

    def contents(self, branch=REPORTS):
        return {path: self.read(path, branch) for path in self.files(branch)}

    def read(self, path, branch=REPORTS):
        return self.git("show", f"{branch}:{path}", bare=True)

    def ledger_rows(self):
        paths = [path for path in self.files() if "/ledger/" in path]
        return [row for path in paths for row in csv.DictReader(self.read(path).splitlines())]

    def report(self, cluster="default", branch=REPORTS):
        return json.loads(self.read(f"clusters/{cluster}/report.json", branch))
