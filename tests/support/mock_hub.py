"""A hub on loopback that answers as Hugging Face's does, with a second origin for large files."""

import hashlib
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    sent_bytes: int | None = None  # of the body, before the connection is closed


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]  # by names in lower case


class Origin:
    """Keeps the requests that it gets. `tamper` may change any answer."""

    def __init__(
        self, answer: Callable[[Request], Answer], certificate: tuple[Path, Path] | None
    ) -> None:
        self.requests: list[Request] = []
        self.tamper: Callable[[Request, Answer], None] = lambda request, answer: None
        origin = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                origin.requests.append(request := Request(self.command, self.path, headers))
                origin.tamper(request, reply := answer(request))
                self.send_response(reply.status)
                for header in ({"Content-Length": str(len(reply.body))} | reply.headers).items():
                    self.send_header(*header)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.sent_bytes])
                    self.close_connection = reply.sent_bytes is not None

            do_HEAD = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.005], daemon=True).start()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


def send_file(request: Request, data: bytes, headers: dict[str, str]) -> Answer:
    start = int(request.headers.get("range", "bytes=0-")[6:-1])
    if not start:
        return Answer(200, headers, data)
    headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
    return Answer(206, headers, data[start:])


def git_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


class Hub:
    def __init__(self, certificate: tuple[Path, Path] | None = None) -> None:
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[tuple[str, str], str] = {}
        self.large: dict[str, bytes] = {}
        self.token: str | None = None
        self.front = Origin(self.answer, certificate)
        self.store = Origin(
            lambda request: send_file(request, self.large[request.path[1:]], {}), certificate
        )

    def close(self) -> None:
        self.front.close()
        self.store.close()

    def publish(self, name: str, folder: Path, ref: str = "main", commit: str = "") -> str:
        paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = commit or git_hash(b"".join(files.values()))
        self.commits[commit] = files
        self.refs[name, ref] = self.refs[name, commit] = commit
        return commit

    def answer(self, request: Request) -> Answer:
        name, _, rest = request.path.removeprefix("/cached")[1:].partition("/resolve/")
        revision, _, file = map(unquote, rest.partition("/"))
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return Answer(401, {"X-Error-Code": "GatedRepo"})
        if (name, "main") not in self.refs:
            return Answer(401, {"X-Error-Code": "RepoNotFound"})
        if not (commit := self.refs.get((name, revision))):
            return Answer(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        if (data := self.commits[commit].get(file)) is None:
            return Answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        if not file.endswith((".json", ".txt")):
            self.large[checksum := hashlib.sha256(data).hexdigest()] = data
            headers |= {"X-Linked-Etag": f'"{checksum}"', "X-Linked-Size": str(len(data))}
            return Answer(302, headers | {"Location": f"{self.store.url}/{checksum}"}, b"Found")
        if not request.path.startswith("/cached/"):
            location = f"/cached/{name}/resolve/{commit}/{quote(file)}"
            headers |= {"Location": location, "X-Linked-Etag": f'"{git_hash(data)}"'}
            return Answer(307, headers, b"Moved")
        return send_file(request, data, headers | {"ETag": f'W/"{git_hash(data)}"'})
