"""A stand-in for the Hugging Face Hub on loopback, with as much of its HTTP interface as small uploads use."""

import base64
import hashlib
import json
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standin"


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.created = {}, {}

    def commit(self, repository, files):
        history = self.commits.setdefault(repository, {})
        sha = digest(f"{repository} {len(history)}".encode())
        history[sha] = self.files(repository) | files
        return sha

    def files(self, repository):
        return [{}, *self.commits[repository].values()][-1]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, path, body = self.server, urlsplit(self.path).path, self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            name = "{organization}/{name}".format(**json.loads(body))
            hub.created.setdefault(name, json.loads(body))
            return self.answer({"url": f"{hub.address}/{name}"})
        if path == "/api/validate-yaml":
            return self.answer({})
        repository, action = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", path).groups()
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [{"path": file["path"], **mode} for file in json.loads(body)["files"]]})
        files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
        sha = hub.commit(repository, {file["path"]: base64.b64decode(file["content"]) for file in files})
        return self.answer({"commitOid": sha, "commitUrl": f"{hub.address}/{repository}/commit/{sha}"})

    def do_GET(self):
        if (name := urlsplit(self.path).path.removeprefix("/api/models/")) in self.server.created:
            request = self.server.created[name]
            return self.answer({"id": name, "private": request.get("private", request.get("visibility") == "private")})
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)"
        found = re.fullmatch(pattern, unquote(urlsplit(self.path).path))
        if found is None or found[1] not in self.server.commits:
            return self.answer({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        repository, action, revision, name = found.groups()
        sha = [*self.server.commits[repository]][-1] if revision == "main" else revision
        files = self.server.commits[repository][sha]
        if action == "revision":
            return self.answer({"id": repository, "sha": sha, "siblings": [{"rfilename": name} for name in files]})
        if action == "tree":
            return self.answer(
                [{"type": "file", "path": k, "size": len(x), "oid": digest(x)} for k, x in files.items()]
            )
        return self.answer(files[name], headers={"X-Repo-Commit": sha, "ETag": f'"{digest(files[name])}"'})

    do_HEAD = do_GET


@contextmanager
def stand_in(home, monkeypatch):
    """Points `huggingface_hub` at a new `Hub`, with a token and a cache of its own. No other host can be looked up."""
    from huggingface_hub import constants

    def local_only(host, *arguments, look_up=socket.getaddrinfo, **options):
        assert host == "127.0.0.1", f"A test has tried to reach {host}."
        return look_up(host, *arguments, **options)

    with Hub() as hub:
        monkeypatch.setattr(socket, "getaddrinfo", local_only)
        for name, value in {"HF_TOKEN": TOKEN, "no_proxy": "*", "NO_PROXY": "*"}.items():
            monkeypatch.setenv(name, value)
        settings = {
            "ENDPOINT": hub.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "cache"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
