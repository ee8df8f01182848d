"""A cache that another program filled may lack small files. Each is fetched when it matters."""

import json
import subprocess
import sys

import pytest

from tests.checkpoint.loopback import SHOW, Hub
from tests.reference.recipes import TEXT
from tests.reference.tokenizer_cases import make_bare
from tests.support import FOX, LLAMA, altered, environment, reference, refused, sdpa


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "cache") as server:
        yield server


def cache_without(hub, name):
    sdpa(*SHOW, **hub.env)
    (file,) = hub.cache.glob(f"*/snapshots/*/{name}")
    file.unlink()
    hub.requests.clear()


def test_the_chat_template(hub):
    hub.serve("llama-bf16")
    cache_without(hub, "chat_template.jinja")
    sdpa(*SHOW, **hub.env)
    assert hub.requests == []
    assert "online" in refused(*SHOW, "--chat", code=3, **hub.offline)
    local = sdpa("show", FOX, "--json", "-m", LLAMA, "--chat").json["maps"]
    assert sdpa(*SHOW, "--chat", **hub.env).json["maps"] == local


def test_the_generation_config(hub):
    hub.serve("mistral")
    expected = reference("mistral")
    first = int(expected["generated"][0])
    hub.files["generation_config.json"] = json.dumps({"eos_token_id": first}).encode()
    cache_without(hub, "generation_config.json")
    command = "show", TEXT, "-m", "owner/model", "--generate", 5, "--json"
    command += "--level", "token", "--special", "keep"
    assert "generation_config.json" in sdpa(*command, **hub.offline).err
    assert len(sdpa(*command, **hub.env).json["keys"]) == len(expected["ids"]) + 1


def test_the_added_tokens_of_a_bare_vocabulary(hub, tmp_path):
    folder = altered("bert", tmp_path)
    make_bare(folder)
    *words, _ = (folder / "vocab.txt").read_text().splitlines()
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    (folder / "added_tokens.json").write_text(json.dumps({"covid": len(words)}))
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    cache_without(hub, "added_tokens.json")
    command = "show", "covid", "-m", "owner/model", "--level", "token", "--json"
    assert "added_tokens.json" in sdpa(*command, **hub.offline).err
    assert sdpa(*command, **hub.env).json["keys"] == ["covid", "[special]"]


def test_what_a_copy_of_the_model_fetches_reaches_the_model(hub):
    hub.serve("llama-bf16")
    cache_without(hub, "chat_template.jinja")
    script = (
        "import sdpa_cli; model = sdpa_cli.load('owner/model');"
        "model.loaded.for_whole_maps('a copy').ready_for_chat();"
        "print(model.attention('a fox', chat=True).keys)"
    )
    keys = subprocess.check_output([sys.executable, "-c", script], env=environment(**hub.env))
    assert keys.decode().strip() == "['a', 'fox', '[special]']"
