"""A cache that another program filled may lack small files. Each is fetched when needed."""

import json
import subprocess
import sys

from tests.checkpoint.loopback import COMMIT, SHOW, Status
from tests.reference.recipes import TEXT
from tests.reference.tokenizer_cases import make_bare
from tests.support import FOX, LLAMA, altered, environment, reference, refused, sdpa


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


def test_a_file_is_fetched_at_the_cached_commit_under_the_cached_name(hub):
    hub.serve("llama-bf16")
    cache_without(hub, "chat_template.jinja")
    hub.moved["gpt2"] = "owner/model"
    repo = (hub.cache / "models--owner--model").rename(hub.cache / "models--gpt2")
    sdpa("show", FOX, "-m", "gpt2", "--chat", **hub.env)
    assert (repo / "snapshots" / COMMIT / "chat_template.jinja").is_file()
    assert {revision for _, revision, _ in hub.requests} == {COMMIT}


def test_only_a_hub_that_has_the_commit_can_say_that_a_file_is_absent(hub):
    hub.serve("llama-bf16")
    cache_without(hub, "generation_config.json")
    del hub.files["generation_config.json"]
    command = *SHOW, "--generate", 1
    hub.fail("HEAD", "config.json", [Status(404)])
    assert "couldn't be asked" in sdpa(*command, **hub.env).err
    hub.commit = "f" * 40
    assert "couldn't be asked" in sdpa(*command, **hub.env).err
    hub.commit = COMMIT
    for env in (hub.env, hub.offline):
        assert "couldn't be asked" not in sdpa(*command, **env).err


def test_the_added_tokens_of_a_bare_vocabulary(hub, tmp_path):
    folder = altered("bert", tmp_path)
    make_bare(folder)
    *words, _ = (folder / "vocab.txt").read_text("utf-8").splitlines()
    (folder / "vocab.txt").write_text("\n".join(words) + "\n", "utf-8")
    (folder / "added_tokens.json").write_text(json.dumps({"covid": len(words)}))
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    cache_without(hub, "added_tokens.json")
    command = "show", "covid", "-m", "owner/model", "--level", "token", "--json"
    assert "added_tokens.json" in sdpa(*command, **hub.offline).err
    assert sdpa(*command, **hub.env).json["keys"] == ["covid", "[special]"]


def test_a_file_fetched_for_one_call_is_used_by_later_calls(hub):
    hub.serve("llama-bf16")
    cache_without(hub, "chat_template.jinja")
    script = (
        "import sdpa_cli; model = sdpa_cli.load('owner/model');"
        "model.attention('a fox', chat=True, view='rollout');"
        "print(model.attention('a fox', chat=True).keys)"
    )
    keys = subprocess.check_output([sys.executable, "-c", script], env=environment(**hub.env))
    assert keys.decode().strip() == "['a', 'fox', '[special]']"
