"""Downloads, from a small Hub of our own on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.support import BERT, FOX, TINY, refused, sdpa

COMMIT = "1234567890" * 4


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        hub.requests.append((self.command, revision, name))
        fault = hub.fault if name == hub.faulty and self.command in hub.methods else None
        content = hub.files.get(name)
        if fault == "stall":
            hub.closing.wait(30)
        elif isinstance(fault, tuple):
            self.answer(fault[0], {"X-Error-Code": fault[1], "Content-Length": 0})
        elif content is None:
            self.answer(
                404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT, "Content-Length": 0}
            )
        else:
            tag = hashlib.sha256(content).hexdigest()
            self.answer(
                200, {"X-Repo-Commit": COMMIT, "ETag": f'"{tag}"', "Content-Length": len(content)}
            )
            if self.command == "GET":
                self.wfile.write(content[:5000] if fault else content)
                if fault == "stall halfway":
                    hub.closing.wait(30)

    do_GET = do_HEAD

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    fault, faulty, methods = None, "config.json", ("HEAD", "GET")

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.closing, self.cache = [], threading.Event(), cache
        self.serve("bert")
        self.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HUB_CACHE": cache,
            "HF_HOME": cache,
            "HF_HUB_OFFLINE": "",
            "NO_PROXY": "127.0.0.1",
            "SDPA_HUB_TIMEOUT": 2,
        }

    def serve(self, name):
        self.files = {path.name: path.read_bytes() for path in (TINY / name).iterdir()}
        self.files["pytorch_model.bin"] = b"never wanted"

    def downloads(self):
        return {name for method, _, name in self.requests if method == "GET"}


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "cache") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


SHOW = "show", FOX, "--json", "-m", "owner/model"


def test_fetches_what_is_needed_at_one_commit_and_then_never_again(hub):
    first = sdpa(*SHOW, **hub.env)
    assert first.json["revision"] == COMMIT and "Downloading owner/model (" in first.err
    np.testing.assert_array_equal(first.weights, sdpa("show", FOX, "--json", "-m", BERT).weights)
    assert hub.downloads() == {"config.json", "tokenizer.json", "model.safetensors"}
    assert {revision for _, revision, _ in hub.requests[1:]} == {COMMIT}
    hub.requests.clear()
    for revision in ([], ["--revision", COMMIT], ["--revision", COMMIT[:8]]):
        again = sdpa(*SHOW, *revision, **hub.env)
        assert (again.out, again.err, hub.requests) == (first.out, "", [])
    assert "owner/model" in sdpa("models", **hub.env).out


def test_fetches_shards_and_a_named_revision(hub):
    hub.serve("bert-masked-lm-sharded")
    sdpa(*SHOW, "--revision", "v2", **hub.env)
    assert hub.requests[0][1] == "v2"
    assert {name for name in hub.files if name.startswith("model")} < hub.downloads()
    assert (hub.cache / "models--owner--model/refs/v2").read_text() == COMMIT


def test_an_unsupported_model_costs_only_its_config(hub):
    hub.files["config.json"] = json.dumps({"model_type": "mamba"}).encode()
    assert "mamba" in refused(*SHOW, code=3, **hub.env)
    assert hub.downloads() == {"config.json"}


def test_pickled_weights_are_not_downloaded(hub):
    del hub.files["model.safetensors"]
    assert "pickle" in refused(*SHOW, code=3, **hub.env)
    assert hub.downloads() == {"config.json"}


def test_models_fetches_only_the_config(hub):
    facts = sdpa("models", "owner/model", "--json", **hub.env).json
    assert (facts["layers"], facts["on_disk"], hub.downloads()) == (2, False, {"config.json"})


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((401, "RepoNotFound"), "no such model"),
        ((403, "GatedRepo"), "HF_TOKEN"),
        ((404, "RevisionNotFound"), "no revision"),
        ((429, ""), "HTTP 429"),
        ((500, ""), "HTTP 500"),
        ("stall", "stalled"),
    ],
)
def test_a_hub_that_refuses_is_asked_once(hub, fault, said):
    hub.fault = fault
    assert said in refused(*SHOW, code=3, **hub.env)
    assert len(hub.requests) == 1


@pytest.mark.parametrize("fault", ["break off", "stall", "stall halfway", (503, "")])
def test_a_failed_download_leaves_no_partial_file_and_can_be_repeated(hub, fault):
    hub.fault, hub.faulty, hub.methods = fault, "model.safetensors", ("GET",)
    assert "Can't fetch owner/model" in refused(*SHOW, code=3, **hub.env)
    assert not [*hub.cache.rglob("*.incomplete"), *hub.cache.rglob("model.safetensors")]
    hub.fault = None
    assert sdpa(*SHOW, **hub.env).json["revision"] == COMMIT


@pytest.fixture
def unreachable(hub):
    with socket.socket() as reserved:  # bound, so it is ours, but not listening
        reserved.bind(("127.0.0.1", 0))
        yield hub.env | {"HF_ENDPOINT": f"http://127.0.0.1:{reserved.getsockname()[1]}"}


def test_only_the_table_of_the_unnamed_default_falls_back(unreachable, tmp_path):
    run = sdpa("show", FOX, **unreachable)
    assert "Falling back" in run.err and "untrained" in run.prose and "fallback" in run.prose
    for options in (
        ["--json"],
        ["-o", tmp_path / "a.png"],
        ["-o", tmp_path / "a.txt"],
        ["-m", "minilm"],
    ):
        message = refused("show", FOX, *options, code=3, **unreachable)
        assert all(way in message for way in ("FOLDER", "HF_ENDPOINT", "-m textbook"))
    refused("batch", "-", "-o", tmp_path / "out", stdin=FOX, code=3, **unreachable)
    assert [path.name for path in tmp_path.iterdir() if path.name != "cache"] == []


def test_offline_mode(hub):
    assert "HF_HUB_OFFLINE" in refused(*SHOW, code=3, **hub.env | {"HF_HUB_OFFLINE": 1})
    assert hub.requests == []
