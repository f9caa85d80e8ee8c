"""A server that answers as huggingface.co does, for the real client to talk to."""

import hashlib
import os
import re

ADVICE = "unauthenticated; Warning: You are sending unauthenticated requests to the HF Hub."
TOKEN = "hf_granted"


class Hub:
    def __init__(self, serve, home):
        self.models, self.requests, self.url = {}, [], serve(self._respond)
        self._home = home

    def add(self, name, folder, commit="a" * 40, branch="main", kind="public"):
        """`kind` may be "gated", "forbidden", or "mirror", which serves only its branch."""
        model = self.models.setdefault(name, {"kind": kind, "revisions": {}})
        for revision in (branch,) if kind == "mirror" else (branch, commit):
            model["revisions"][revision] = commit, folder

    def environment(self, **more):
        """For a new process, since the client reads these when it is imported."""
        ours = {"HF_ENDPOINT": self.url, "HF_HOME": str(self._home), "HF_HUB_DISABLE_XET": "1"}
        others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        return others | ours | more

    def _respond(self, request):
        self.requests.append(request.path)
        token = request.headers.get("Authorization")
        status, headers, body = self._file(request.path, token)
        return status, headers if token else headers | {"X-HF-Warning": ADVICE}, body

    def _file(self, path, token):
        if not (parts := re.fullmatch(r"(/cdn)?/(.+)/resolve/([^/]+)/(.+)", path)):
            return 404, {}, b""
        stored, name, revision, file = parts.groups()
        if name not in self.models:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        kind, revisions = self.models[name]["kind"], self.models[name]["revisions"]
        if kind == "forbidden":
            return 403, {}, b""
        if kind == "gated" and not stored and token != f"Bearer {TOKEN}":
            return 403 if token else 401, {"X-Error-Code": "GatedRepo"}, b""
        if revision not in revisions:
            return 404, {} if kind == "mirror" else {"X-Error-Code": "RevisionNotFound"}, b""
        commit, folder = revisions[revision]
        headers = {"X-Repo-Commit": commit}
        if not (folder / file).is_file():
            return 404, {} if kind == "mirror" else headers | {"X-Error-Code": "EntryNotFound"}, b""
        body = (folder / file).read_bytes()
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if file.endswith(".safetensors") and not stored:
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(body)}
            return 302, headers | linked | {"Location": f"{self.url}/cdn{path}"}, b""
        return 200, headers | {"ETag": etag}, body
