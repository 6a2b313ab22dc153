"""A stand-in for GitLab's API, with its limits and errors. A grant of kind `app` may not ask for
its user, and one of kind `job` is like `CI_JOB_TOKEN`."""

import re
from urllib.parse import quote

from tests.support.forge_server import ForgeServer, RefusalError
from tests.support.git_server import PROJECT, Response

ROOT = f"/api/v4/projects/{quote(PROJECT, safe='')}"
STATES = ("pending", "running", "success", "failed", "canceled", "skipped")
QUICK_ACTION = re.compile(r"^/(approve|assign|close|label|merge|rebase|reopen|title)\b.*", re.M)
USER_ID = 7


class GitLabServer(ForgeServer):
    kind = "gitlab"
    api_route = "/api/v4"
    default_page_size = 20

    def __init__(self, repository=None, *, tls=None):
        super().__init__(repository, tls=tls)
        self.quick_actions = []
        """Lines of notes that GitLab would have run as commands."""
        self.merged_results = False
        self.head_pipelines = {}
        """The latest pipeline of each merge request, by the request's number."""
        self._parents = {}

    def run_merged_result(self, number):
        """Start and return the pipeline of a commit that merges the head into the target."""
        pipeline = self._new_pipeline(
            f"{next(self._ids):040}", f"refs/merge-requests/{number}/merge"
        )
        self._parents[pipeline["sha"]] = ["0" * 40, self.pulls[number].head_sha]
        self.head_pipelines[number] = pipeline
        return pipeline

    def _new_pipeline(self, commit, ref):
        return {"id": next(self._ids), "project_id": 1, "sha": commit, "ref": ref}

    def head_ref(self, number):
        return f"refs/merge-requests/{number}/head"

    def _routes(self):
        return (
            ("GET", "/api/v4/user", self._get_user),
            ("GET", "/api/v4/personal_access_tokens/self", self._get_token),
            ("GET", f"{ROOT}/members/all/{USER_ID}", self._get_member),
            ("GET", ROOT, self._get_project),
            ("GET", f"{ROOT}/merge_requests", self._list_requests),
            ("GET", rf"{ROOT}/merge_requests/(\d+)", self._get_request),
            ("GET", rf"{ROOT}/repository/commits/(\w+)/merge_requests", self._list_requests),
            ("GET", rf"{ROOT}/merge_requests/(\d+)/notes", self._list_notes),
            ("POST", rf"{ROOT}/merge_requests/(\d+)/notes", self._post_note),
            ("PUT", rf"{ROOT}/merge_requests/\d+/notes/(\d+)", self._edit_note),
            ("GET", rf"{ROOT}/repository/commits/(\w+)/statuses", self._list_statuses),
            ("GET", rf"{ROOT}/repository/commits/(\w+)", self._get_commit),
            ("POST", rf"{ROOT}/statuses/(\w+)", self._post_status),
        )

    def _authenticate(self, request):
        job_token = request.headers.get("job-token")
        token = job_token or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not token:
            raise RefusalError(404, "404 Project Not Found")
        grant = self.tokens.get(token)
        open_to_jobs = request.method == "GET" and "/merge_requests" in request.path
        if (
            not grant
            or bool(job_token) != (grant.kind == "job")
            or (job_token and not open_to_jobs)
        ):
            raise RefusalError(401, "401 Unauthorized")
        if request.method != "GET" and not grant.writes:
            raise RefusalError(403, None, error="insufficient_scope")
        return grant

    def _paging_headers(self, following, _link):
        return {"X-Next-Page": following or ""}

    def _get_user(self, request, grant):
        if grant.kind == "app":
            raise RefusalError(403, None, error="insufficient_scope")
        return self._get_member(request, grant)

    def _get_token(self, _request, _grant):
        return Response(200, {"user_id": USER_ID})

    def _get_member(self, _request, grant):
        return Response(200, {"id": USER_ID, "username": grant.user})

    def _get_project(self, _request, grant):
        role = {"access_level": 30 if grant.writes else 20}
        roles = {"project_access": role, "group_access": None}
        return Response(200, {"permissions": roles, "merge_pipelines_enabled": self.merged_results})

    def _get_commit(self, _request, _grant, commit):
        return Response(200, {"id": commit, "parent_ids": self._parents.get(commit, [])})

    def _list_requests(self, request, _grant, commit=None):
        pulls = self._pulls_with(commit) if commit else self.pulls.values()
        if request.query.get("state") == "opened":
            pulls = self._open_pulls()
        return self._page(request, [self._request_json(pull) for pull in pulls])

    def _get_request(self, _request, _grant, number):
        pipeline = {"head_pipeline": self.head_pipelines.get(int(number))}
        return Response(200, self._request_json(self._pull(number)) | pipeline)

    def _list_notes(self, request, _grant, number):
        notes = [self._note_json(note) for note in self._pull(number).comments]
        return self._page(request, notes if request.query.get("sort") == "asc" else notes[::-1])

    def _post_note(self, request, grant, number):
        note = self.add_comment(self._pull(number).number, grant.user, self._body_of(request))
        return Response(201, self._note_json(note))

    def _edit_note(self, request, grant, note_id):
        note = self._comment(note_id)
        if note.author != grant.user:
            raise RefusalError(403, "403 Forbidden")
        note.body = self._body_of(request)
        return Response(200, self._note_json(note))

    def _list_statuses(self, request, _grant, commit):
        latest = {status.context: status for status in self.statuses.get(commit, ())}
        named = [s for name, s in latest.items() if request.query.get("name", name) == name]
        return self._page(request, [self._status_json(status) for status in named])

    def _post_status(self, request, _grant, commit):
        body = request.json()
        name = body.get("name") or body.get("context") or "default"
        if body["state"] not in STATES:
            raise RefusalError(400, None, error="state does not have a valid value")
        for key in ("description", "target_url", "ref"):
            if len(body.get(key, "")) > 255:
                raise RefusalError(400, {key: ["is too long (maximum is 255 characters)"]})
        if "ref" not in body and any(pull.fork for pull in self._pulls_with(commit)):
            raise RefusalError(404, "404 References for commit Not Found")
        states = [s.state for s in self.statuses.get(commit, ()) if s.context == name]
        if body["state"] in ("pending", "running") and states[-1:] == [body["state"]]:
            raise RefusalError(400, f"Cannot transition status from :{body['state']}")
        # For a commit without a pipeline GitLab starts one, by default on the source branch.
        for pull in self._pulls_with(commit) if "ref" not in body else ():
            if self.head_pipelines.get(pull.number, {}).get("sha") != commit:
                self.head_pipelines[pull.number] = self._new_pipeline(commit, "source-branch")
        return Response(201, self._status_json(self._add_status(commit, name, body)))

    def _body_of(self, request):
        body = request.json()["body"].replace("\r", "")
        if len(body) > 1_000_000:
            raise RefusalError(400, {"note": ["is too long (maximum is 1000000 characters)"]})
        prose = re.sub(r"^```.*?^```$", "", body, flags=re.M | re.S)
        self.quick_actions += [match[0] for match in QUICK_ACTION.finditer(prose)]
        return body.strip()

    def _request_json(self, pull):
        return {
            "iid": pull.number,
            "title": pull.title,
            "author": {"username": pull.author},
            "state": "merged" if pull.merge_commit else "closed" if pull.closed else "opened",
            "target_branch": pull.base,
            "target_project_id": 1,
            "source_project_id": 2 if pull.fork else 1,
            "sha": pull.head_sha,
            "web_url": f"{self.url}/{PROJECT}/-/merge_requests/{pull.number}",
        }

    def _note_json(self, note):
        author = {"username": note.author}
        return {"id": note.id, "body": note.body, "author": author, "system": False}

    def _status_json(self, status):
        details = {"description": status.description, "target_url": status.target_url}
        return {"id": status.id, "name": status.context, "status": status.state, **details}
