"""A mock of the Hugging Face Hub on 127.0.0.1, with faults that a test can inject."""

import hashlib
import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import FOX, TINY

COMMIT = "1234567890" * 4
WEIGHTS = "model.safetensors"
IN_LFS = ".safetensors", ".bin", ".gguf"  # the Hub gives a SHA-256 as the ETag of these files only
SHOW = "show", FOX, "--json", "-m", "owner/model"


@dataclass
class Status:
    """A fault: an HTTP error in place of the normal reply."""

    number: int
    code: str = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Cut:
    """A fault: the body stops at this share of the file. A pause lasts until `hub.go_on` is set."""

    share: float
    pause: bool = False


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):  # a client that was killed
            super().handle()

    def do_HEAD(self):
        hub = self.server
        if self.path == "/api/models/owner/model":
            listed = {"id": "owner/model", "siblings": [{"rfilename": n} for n in hub.files]}
            body = getattr(hub, "listing", None) or json.dumps(listed).encode()
            self.answer(200, {"Content-Length": len(body)})
            self.wfile.write(body)
            return
        if self.path.startswith("/api/"):  # huggingface_hub's own look-ups, which may fail
            self.answer(404, {})
            return
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        hub.requests.append((self.command, revision, name))
        hub.tokens.add(self.headers["Authorization"])
        fault = next(hub.faults.get((self.command, name), iter(())), None)
        files = hub.others.get(model, hub.files)
        if fault == "silence":
            hub.go_on.wait(60)
            self.close_connection = True
        elif isinstance(fault, Status):
            self.answer(fault.number, {"X-Error-Code": fault.code} | fault.headers)
        elif model in hub.moved:
            self.answer(307, {"Location": f"/{hub.moved[model]}/resolve/{rest}"})
        elif model not in (*hub.models, *hub.others):
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif name not in files:
            self.answer(hub.absent.number, {"X-Error-Code": hub.absent.code})
        elif hub.storage and name == WEIGHTS:
            self.send_to_storage(files[name])
        else:
            self.send_file(name, files[name], fault)

    do_GET = do_HEAD

    def send_to_storage(self, content):
        headers = {
            "Location": self.server.storage.address + self.path,
            "X-Repo-Commit": COMMIT,
            "X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"',
            "X-Linked-Size": len(content),
        }
        self.answer(302, headers)

    def send_file(self, name, content, fault):
        hub, size = self.server, len(content)
        digest = hashlib.sha256 if name.endswith(IN_LFS) else hashlib.sha1
        tag = hub.etag or digest(content).hexdigest()
        headers = {"X-Repo-Commit": hub.commit, "ETag": f'"{tag}"'}
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        self.answer(206 if start else 200, headers | {"Content-Length": size - start})
        if self.command == "HEAD":
            return
        if name == WEIGHTS:
            hub.starts.append(start)
        if fault == "damage":
            content = content[:-4] + b"oops"
        stop = max(start, int(size * fault.share)) if isinstance(fault, Cut) else size
        self.wfile.write(content[start:stop])
        if stop < size and fault.pause and hub.go_on.wait(60):
            self.wfile.write(content[stop:])
        self.close_connection = stop < size

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            if value != "":
                self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    commit, etag, ranges = COMMIT, None, True
    storage = None  # another server, to which requests for the weights are redirected
    absent = Status(404, "EntryNotFound")

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.models, self.moved, self.faults = {"owner/model"}, {}, {}
        self.others = {}  # more models, each with files of its own
        self.requests, self.tokens = [], set()
        self.starts = []  # the byte at which each sending of the weights began
        self.go_on, self.cache = threading.Event(), cache
        self.serve("bert")
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "HF_ENDPOINT": self.address,
            "HF_HUB_CACHE": cache,
            "HF_HOME": cache,
            "HF_HUB_OFFLINE": "",
            "HF_TOKEN": "",
            "NO_PROXY": "127.0.0.1",
            "SDPA_HUB_TIMEOUT": 60,
        }
        self.offline = self.env | {"HF_HUB_OFFLINE": 1}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *problem):
        self.go_on.set()
        self.shutdown()
        self.server_close()

    def serve(self, name):
        self.files = {path.name: path.read_bytes() for path in (TINY / name).iterdir()}
        self.files["pytorch_model.bin"] = b"never wanted"

    def fail(self, method, name, faults):
        """Answer the next requests for a file with these faults, one each."""
        self.faults[method, name] = iter(faults)

    def downloads(self):
        return {name for method, _, name in self.requests if method == "GET"}

    def offset(self, share):
        return int(len(self.files[WEIGHTS]) * share)

    def partial_sizes(self):
        return [path.stat().st_size for path in self.cache.rglob("*.incomplete")]

    def is_cached(self):
        """Whether the cache has the right weights, and no partial file."""
        kept = [path.read_bytes() for path in self.cache.rglob(WEIGHTS)]
        return kept == [self.files[WEIGHTS]] and not self.partial_sizes()
