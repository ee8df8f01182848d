"""What is fetched from the Hub, how it is cached, and how its errors are reported."""

import json
import re
import subprocess
import sys
from itertools import repeat

import numpy as np
import pytest

from tests.checkpoint.loopback import COMMIT, SHOW, WEIGHTS, Hub, Status
from tests.support import BERT, FOX, TINY, environment, refused, sdpa


def test_fetches_what_is_needed_at_one_commit_and_then_never_again(hub):
    first = sdpa(*SHOW, **hub.env)
    assert first.json["revision"] == COMMIT and "Downloading owner/model (" in first.err
    np.testing.assert_array_equal(first.weights, sdpa("show", FOX, "--json", "-m", BERT).weights)
    assert hub.downloads() == {"config.json", "tokenizer.json", "model.safetensors"}
    assert {revision for _, revision, _ in hub.requests[1:]} == {COMMIT}
    hub.requests.clear()
    for revision in ([], ["--revision", COMMIT[:8]]):
        again = sdpa(*SHOW, *revision, **hub.env)
        assert (again.out, again.err, hub.requests) == (first.out, "", [])
    assert "owner/model" in sdpa("models", **hub.env).out


def test_fetches_shards_and_a_named_revision(hub):
    hub.serve("bert-masked-lm-sharded")
    sdpa(*SHOW, "--revision", "v2", **hub.env)
    assert hub.requests[0][1] == "v2"
    assert {name for name in hub.files if name.startswith("model")} < hub.downloads()
    assert (hub.cache / "models--owner--model/refs/v2").read_text("utf-8") == COMMIT


def test_marian_gets_its_own_files_even_beside_a_tokenizer_json(hub):
    hub.files = {file.name: file.read_bytes() for file in (TINY / "marian").iterdir()}
    hub.files["tokenizer.json"] = (TINY / "bart" / "tokenizer.json").read_bytes()
    local = sdpa("show", FOX, "--json", "-m", TINY / "marian")
    np.testing.assert_array_equal(sdpa(*SHOW, **hub.env).weights, local.weights)


def test_an_unsupported_model_downloads_only_its_config(hub):
    hub.files["config.json"] = json.dumps({"model_type": "mamba"}).encode()
    assert "mamba" in refused(*SHOW, code=3, **hub.env)
    assert hub.downloads() == {"config.json"}


def test_models_fetches_only_the_config_and_works_again_offline(hub):
    facts = sdpa("models", "owner/model", "--json", **hub.env).json
    assert (facts["layers"], facts["on_disk"], hub.downloads()) == (2, False, {"config.json"})
    unknown = dict.fromkeys(("runs", "weights", "download", "tokenizer", "tokenizer_from"))
    assert sdpa("models", "owner/model", "--json", **hub.offline).json == facts | unknown
    sdpa(*SHOW, **hub.env)
    assert hub.is_cached()


@pytest.mark.parametrize("absent", [Status(404, "EntryNotFound"), Status(403)])
def test_optional_files_are_fetched_or_recorded_as_absent(hub, absent):
    hub.absent = absent
    hub.files |= {"special_tokens_map.json": b"{}", "1_Pooling/config.json": b"{}"}
    sdpa(*SHOW, **hub.env)
    home = hub.cache / "models--owner--model"
    assert (home / "snapshots" / COMMIT / "1_Pooling/config.json").read_bytes() == b"{}"
    noted = {path.name for path in (home / ".no_exist" / COMMIT).iterdir()}
    assert {"added_tokens.json", "modules.json"} <= noted and not noted & set(hub.files)


def test_a_name_with_no_owner_follows_the_redirect_and_works_again_offline(hub):
    hub.moved["roberta-base-openai-detector"] = "owner/model"
    show = "show", FOX, "--json", "-m", "roberta-base-openai-detector"
    assert sdpa(*show, **hub.env).out == sdpa(*show, **hub.offline).out


def test_both_names_of_an_old_model_share_one_copy(hub):
    hub.models = {"google-bert/bert-base-uncased"}
    first = sdpa("show", FOX, "--json", "-m", "bert-base-uncased", **hub.env)
    assert sdpa("show", FOX, "--json", "-m", "bert", **hub.offline).out == first.out


def test_the_token_goes_to_the_hub_and_not_to_its_storage(hub):
    with Hub(hub.cache) as hub.storage:
        hub.storage.etag = "f" * 64  # the storage's own hash, which isn't a SHA-256
        hub.moved["model"] = "owner/model"
        sdpa("show", FOX, "-m", "model", **hub.env | {"HF_TOKEN": "hf_made_up"})
    assert (hub.tokens, hub.storage.tokens) == ({"Bearer hf_made_up"}, {None})
    assert hub.is_cached()


def run_huggingface_hub(hub, code):
    command = [sys.executable, "-c", f"import huggingface_hub as library; {code}"]
    return subprocess.check_output(command, env=environment(**hub.env), encoding="utf-8")


def test_huggingface_hub_reads_our_cache(hub):
    sdpa(*SHOW, **hub.env)
    code = f"""(repo,) = library.scan_cache_dir().repos
print(*repo.refs, repo.nb_files)
print(library.hf_hub_download("owner/model", "{WEIGHTS}", local_files_only=True))"""
    path = hub.cache / "models--owner--model/snapshots" / COMMIT / WEIGHTS
    assert run_huggingface_hub(hub, code).splitlines() == ["main 3", str(path)]


def test_we_read_the_cache_of_huggingface_hub(hub):
    files = ["config.json", "tokenizer.json", WEIGHTS]
    run_huggingface_hub(hub, f"[library.hf_hub_download('owner/model', name) for name in {files}]")
    assert sdpa(*SHOW, **hub.offline).json["revision"] == COMMIT


def test_a_cache_without_symlinks_keeps_one_copy(hub):
    first = sdpa(*SHOW, HF_HUB_DISABLE_SYMLINKS=1, **hub.env)
    assert not any(path.is_symlink() for path in hub.cache.rglob("*"))
    assert not list(hub.cache.glob("*/blobs/*"))
    assert sdpa(*SHOW, **hub.offline).out == first.out


def test_a_deleted_blob_is_fetched_again(hub):
    sdpa(*SHOW, **hub.env)
    next(hub.cache.rglob(WEIGHTS)).resolve().unlink()
    sdpa(*SHOW, **hub.env)
    assert hub.is_cached()


def with_message(status, message, code=""):
    return Status(status, code, {"X-Error-Message": message})


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Status(401, "RepoNotFound"), "no such model"),
        (with_message(403, "Your request is pending", "GatedRepo"), "gated.*request is pending"),
        (Status(404, "RevisionNotFound"), "no revision"),
        (
            with_message(401, "Invalid credentials in Authorization header"),
            "Invalid cred.*Check HF_",
        ),
        (with_message(403, "This token lacks the scope read"), "lacks the scope read. Check HF_"),
        (Status(200), "doesn't answer as a Hugging Face Hub"),
        (Status(200, headers={"X-Repo-Commit": COMMIT, "ETag": "../up"}), "doesn't answer as"),
    ],
)
def test_an_error_from_the_hub_is_explained(hub, fault, expected):
    for name in ("config.json", "adapter_config.json"):
        hub.fail("HEAD", name, repeat(fault))
    assert re.search(expected, refused(*SHOW, code=3, **hub.env))
    assert hub.downloads() == set()


def test_a_redirect_loop(hub):
    hub.moved["owner/model"] = "owner/model"
    assert "redirects" in refused(*SHOW, code=3, **hub.env)


def test_malformed_environment_variables(hub, tmp_path):
    (tmp_path / "file").touch()
    for variable, value, code, said in (
        ("SDPA_HUB_TIMEOUT", "soon", 2, "SDPA_HUB_TIMEOUT is a number"),
        ("HF_ENDPOINT", "http://127.0.0.1:port", 3, "is malformed"),
        ("SSL_CERT_FILE", tmp_path / "absent.pem", 3, "Can't fetch"),
        ("HF_TOKEN", "“hf_made_up”", 3, "characters that no token has"),
        ("HF_HUB_CACHE", tmp_path / "file", 3, "can't be written"),
    ):
        assert said in refused(*SHOW, code=code, **hub.env | {variable: value})


def test_only_terminal_output_of_the_default_model_falls_back_on_textbook(unreachable, tmp_path):
    run = sdpa("show", FOX, **unreachable)
    assert "Falling back" in run.err and "untrained" in run.prose and "fallback" in run.prose
    for options in (
        ["--json"],
        ["-o", tmp_path / "a.txt"],
        ["-m", "minilm"],
    ):
        message = refused("show", FOX, *options, code=3, **unreachable)
        assert all(way in message for way in ("FOLDER", "HF_ENDPOINT", "-m textbook"))
    refused("batch", "-", "-o", tmp_path / "out", stdin=FOX, code=3, **unreachable)
    assert [path.name for path in tmp_path.iterdir() if path.name != "cache"] == []


def test_offline_mode(hub):
    assert "HF_HUB_OFFLINE" in refused(*SHOW, code=3, **hub.offline)
    assert hub.requests == []
