"""A real Gitea on loopback, with SQLite and its own SSH server."""

import os
import pwd
import secrets
import shutil
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

import httpx

from fleetpack.sandbox.binaries import binary
from fleetpack.sandbox.certificates import write_ssh_key
from fleetpack.sandbox.errors import ApiError
from fleetpack.sandbox.processes import (
    LOOPBACK,
    RARE_COLLECTIONS,
    Processes,
    free_ports,
    retry_if_port_taken,
)
from fleetpack.sandbox.waiting import wait_until

CONFIG = """\
RUN_USER = {user}
WORK_PATH = {directory}
[server]
HTTP_ADDR = {host}
HTTP_PORT = {port}
DOMAIN = {host}
ROOT_URL = http://{host}:{port}/
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = {host}
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {directory}/host_key
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[repository]
DEFAULT_BRANCH = main
[queue]
TYPE = channel
; A channel can hand a check out before it notes that the check is queued. The note then stays,
; and the pull request is never mergeable again.
[queue.pr_patch_checker]
TYPE = level
[indexer]
ISSUE_INDEXER_TYPE = db
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""

Files = Mapping[str, str | bytes | None]
"""Contents by path; `None` deletes a file."""


@dataclass(frozen=True)
class Account:
    name: str
    password: str = field(repr=False)
    token: str = field(repr=False)


@dataclass(frozen=True)
class Project:
    """A repository in Gitea. Its methods act as the repository's owner."""

    server: "Gitea"
    owner: Account
    name: str

    @property
    def url(self) -> str:
        return f"{self.server.url}/{self.owner.name}/{self.name}.git"

    @property
    def ssh_url(self) -> str:
        return f"ssh://git@{LOOPBACK}:{self.server.ssh_port}/{self.owner.name}/{self.name}.git"

    def call(self, method: str, path: str = "", body: object = None) -> Any:
        """Call the API under `/repos/OWNER/NAME`."""
        return self.server.call(self.owner, method, self._path + path, body)

    def commit(self, files: Files, branch: str = "main", message: str = "Change the fleet") -> str:
        """Commit to `branch`, which starts from `main` if it is new, and return the commit id."""
        tips = {
            found["name"]: found["commit"]["id"] for found in self.call("GET", "/branches") or ()
        }
        start = tips.get(branch) or tips.get("main")
        tree = self.call("GET", f"/git/trees/{start}?recursive=true")["tree"] if start else ()
        blobs = {entry["path"]: entry["sha"] for entry in tree or ()}
        body = {
            "message": message,
            "files": [_operation(path, data, blobs.get(path)) for path, data in files.items()],
            "branch" if branch in tips else "new_branch": branch,
        }
        commit = str(self.call("POST", "/contents", body)["commit"]["sha"])
        self._wait_for_pull_requests_from(branch, commit)
        return commit

    def add_collaborator(self, account: Account, permission: str = "write") -> None:
        self.call("PUT", f"/collaborators/{account.name}", {"permission": permission})

    def fork(self, account: Account) -> "Project":
        self.server.call(account, "POST", f"{self._path}/forks", {})
        return Project(self.server, account, self.name)

    def open_pull_request(
        self, branch: str, title: str = "Change the fleet", *, fork: "Project | None" = None
    ) -> int:
        author = fork.owner if fork else self.owner
        body = {
            "title": title,
            "base": "main",
            "head": f"{author.name}:{branch}" if fork else branch,
        }
        return int(self.server.call(author, "POST", f"{self._path}/pulls", body)["number"])

    def merge(self, number: int, style: str = "merge") -> str:
        """Merge (or `squash`, or `rebase`) a pull request, and return the new tip."""

        def is_accepted() -> bool:
            try:
                self.call("POST", f"/pulls/{number}/merge", {"Do": style})
            except ApiError as error:
                if "try again later" in str(error):  # it is still looking for conflicts
                    return False
                raise
            return True

        wait_until(is_accepted, f"pull request {number} to be mergeable")
        return str(self.call("GET", f"/pulls/{number}")["merge_commit_sha"])

    def comments(self, number: int) -> Any:
        return self.call("GET", f"/issues/{number}/comments")

    def statuses(self, commit: str) -> Any:
        """Return every status ever set on the commit, newest first."""
        statuses = self.call("GET", f"/commits/{commit}/statuses?limit=50")
        return sorted(statuses, key=lambda status: -status["id"])

    @property
    def _path(self) -> str:
        return f"/repos/{self.owner.name}/{self.name}"

    def _wait_for_pull_requests_from(self, branch: str, commit: str) -> None:
        """Wait for each pull request's own ref, which Gitea moves some time after the branch."""
        for pull in self.call("GET", "/pulls?state=open"):
            if pull["head"]["ref"] == branch and pull["head"]["repo_id"] == pull["base"]["repo_id"]:
                self._wait_for_ref(f"pull/{pull['number']}/head", commit)

    def _wait_for_ref(self, ref: str, commit: str) -> None:
        wait_until(lambda: self.call("GET", f"/git/refs/{ref}")[0]["object"]["sha"] == commit, ref)


class Gitea:
    """Runs from construction until `close`, or until this process ends in any way."""

    def __init__(self) -> None:
        self._cleanup = retry_if_port_taken(self._start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def add_user(self, name: str | None = None) -> Account:
        """Sign up a user, with a token that may do all that the user may."""
        name, password = name or f"user-{secrets.token_hex(3)}", secrets.token_urlsafe(16)
        form = {"user_name": name, "email": f"{name}@example.com"}
        answer = self._http.post(
            "/user/sign_up", data=form | {"password": password, "retype": password}
        )
        self._http.cookies.clear()
        if not answer.is_redirect:
            raise ApiError(f"sign up {name}", answer.status_code, "the name is taken or invalid")
        return Account(name, password, self.add_token(Account(name, password, ""), ["all"]))

    def add_token(self, account: Account, scopes: Sequence[str]) -> str:
        """Return a new token with scopes such as `read:repository` and `write:issue`."""
        answer = self._http.post(
            f"/api/v1/users/{account.name}/tokens",
            json={"name": secrets.token_hex(4), "scopes": scopes},
            auth=(account.name, account.password),
        )
        return str(_content(answer)["sha1"])

    def add_project(
        self, owner: Account, files: Files | None = None, *, name: str = "", private: bool = True
    ) -> Project:
        """Create a repository, with `files` as the first commit of `main`."""
        project = Project(self, owner, name or f"fleet-{secrets.token_hex(3)}")
        self.call(owner, "POST", "/user/repos", {"name": project.name, "private": private})
        if files:
            project.commit(files, message="Describe the fleet")
        return project

    def call(self, account: Account, method: str, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"token {account.token}"}
        return _content(self._http.request(method, f"/api/v1{path}", json=body, headers=headers))

    def _start(self) -> ExitStack:
        installed = binary("gitea")
        with ExitStack() as cleanup:
            self.processes = Processes("gitea")
            cleanup.callback(self.processes.close)
            directory = self.processes.directory
            port, self.ssh_port = free_ports(2)
            self.url = f"http://{LOOPBACK}:{port}"
            self.api_url = f"{self.url}/api/v1"
            self._http = cleanup.enter_context(
                httpx.Client(base_url=self.url, timeout=120, trust_env=False)
            )
            self.known_hosts = directory / "known_hosts"
            host_key = write_ssh_key(directory / "host_key")
            self.known_hosts.write_text(f"[{LOOPBACK}]:{self.ssh_port} {host_key}\n")

            # Gitea refuses to run as root, and another user cannot reach root's cache.
            is_root = os.getuid() == 0
            user = pwd.getpwnam("nobody") if is_root else pwd.getpwuid(os.getuid())
            program = shutil.copy(installed, directory / "gitea") if is_root else installed
            settings = {"host": LOOPBACK, "port": port, "ssh_port": self.ssh_port}
            config = directory / "app.ini"
            config.write_text(CONFIG.format(user=user.pw_name, directory=directory, **settings))
            for path in (directory, *directory.iterdir()) if is_root else ():
                os.chown(path, user.pw_uid, -1)
            env = {"HOME": str(directory), "USER": user.pw_name, "PATH": os.environ["PATH"]}
            self.processes.start(
                "gitea",
                [program, "web", "--config", config],
                env=env | RARE_COLLECTIONS,  # each push starts the program three more times
                user=user.pw_uid if is_root else None,
            )
            self.processes.wait_until_up("gitea", self._is_up)
            self.admin = self.add_user("administrator")  # the first user is one
            return cleanup.pop_all()

    def _is_up(self) -> bool:
        try:
            return self._http.get("/api/healthz").is_success
        except httpx.TransportError:
            return False


def _operation(path: str, content: str | bytes | None, blob: str | None) -> dict[str, str | None]:
    if content is None:
        return {"operation": "delete", "path": path, "sha": blob}
    encoded = b64encode(content.encode() if isinstance(content, str) else content).decode()
    operation = "update" if blob else "create"
    return {"operation": operation, "path": path, "sha": blob, "content": encoded}


def _content(answer: httpx.Response) -> Any:
    if answer.is_error:
        request = f"{answer.request.method} {answer.url.path}"
        raise ApiError(request, answer.status_code, answer.text)
    return answer.json() if answer.content else None
