"""GGUF files and Ollama's models. `tests.reference.check_gguf` checks such files in llama.cpp."""

import hashlib
import json
import pickle

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file, save_file

import sdpa_cli
from tests import gguf_writer
from tests.reference import check_gguf
from tests.reference.recipes import TEXT
from tests.support import FOX, LLAMA, SCHEMA, TINY, altered, reference, refused, sdpa

TOKENS = json.loads((TINY / "gguf-tokens.json").read_text("utf-8"))


def every_head(model):
    return model.attention(TEXT, each="head", level="token", special="keep").by_head()


@pytest.fixture
def file(tmp_path):
    return gguf_writer.write(TINY / "llama-bf16", tmp_path / "tiny-Q4_K_M.gguf")


@pytest.mark.parametrize("name", gguf_writer.TINY_MODELS)
def test_every_architecture_against_transformers(name, tmp_path):
    model = sdpa_cli.load(gguf_writer.write(TINY / name, tmp_path / "a.gguf"))
    expected = reference(name)
    weights = every_head(model)[..., : expected["self"].shape[-1]]
    np.testing.assert_allclose(weights, expected["self"], atol=1e-4)
    odds = np.exp(expected["logits"][-1])
    assert model.predict(TEXT).probability == pytest.approx(odds.max() / odds.sum(), abs=1e-4)


@pytest.mark.parametrize("name", TOKENS)
def test_the_tokens_of_llama_cpp(name, tmp_path):
    changes = check_gguf.token_cases({})[name]
    file = gguf_writer.write(TINY / "qwen3", tmp_path / "a.gguf", changes=changes)
    tokenizer = sdpa_cli.load(file).loaded.tokenizer
    assert [tokenizer.encode(text).ids for text in check_gguf.TEXTS] == TOKENS[name]


@pytest.mark.parametrize("kind", "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 MXFP4".split())
def test_a_quantised_file_is_the_model_with_its_rounded_weights(kind, tmp_path):
    folder = altered("qwen3-moe", tmp_path, hidden_size=32)
    random, kind, tensors = np.random.default_rng(0), Type[kind], {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        axis = 0 if name.endswith(("o_proj.weight", "down_proj.weight")) else -1
        shape = list(tensor.shape)
        shape[axis] = shape[axis] if name.endswith(("q_norm.weight", "k_norm.weight")) else 32
        tensors[name] = random.normal(0, 0.4, shape).astype(np.float32)

    def store(name, tensor):
        return kind if tensor.ndim > 1 and tensor.shape[-1] == 32 else None

    (folder / "model.safetensors").unlink()
    save_file(tensors, folder / "model.safetensors")
    quantised = sdpa_cli.load(gguf_writer.write(folder, tmp_path / "a.gguf", store=store))
    for name, tensor in tensors.items():
        if store(name, tensor):
            tensors[name] = gguf.dequantize(gguf.quantize(tensor, kind), kind)
    save_file(tensors, folder / "model.safetensors")
    rounded = sdpa_cli.load(folder)
    np.testing.assert_allclose(every_head(quantised), every_head(rounded), atol=1e-4)
    replies = [
        model.predict(FOX, generate=10).to_dict()["generated"] for model in (quantised, rounded)
    ]
    assert replies[0] == replies[1]


def test_chat_diff_batch_and_models(file, tmp_path):
    record = sdpa("diff", FOX, "--chat", "-m", LLAMA, "-m", file, "--json").json
    assert np.abs(record["maps"][0]["weights"]).max() < 1e-4
    facts = sdpa("models", file, "--json").json
    SCHEMA.validate(facts)
    assert (facts["runs"], facts["weights"], facts["tasks"]) == (True, "GGUF", ["next"])
    batch = "batch", "-", "-m", file, "-f", "json", "-j", "2", "-o", tmp_path / "out"
    assert "2 texts written" in sdpa(*batch, stdin="a fox\nso he").err
    assert "2 already done" in sdpa(*batch, stdin="a fox\nso he").err
    assert len(pickle.dumps(sdpa_cli.load(file).loaded)) < 2000


def test_a_split_file(tmp_path):
    gguf_writer.write(TINY / "qwen3", tmp_path / "a.gguf", split=10)
    first, second, last = sorted(tmp_path.iterdir())
    np.testing.assert_allclose(
        every_head(sdpa_cli.load(second)), reference("qwen3")["self"], atol=1e-4
    )
    last.unlink()
    assert last.name in refused("show", FOX, "-m", first, code=3)
    assert "one of 3 parts" in refused("show", FOX, "-m", first.rename(tmp_path / "b.gguf"), code=3)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"general.architecture": "jamba"}, "architecture jamba"),
        ({"tokenizer.ggml.pre": "viking"}, "pre-tokenizer viking"),
        ({"tokenizer.ggml.model": "rwkv"}, "tokenizer rwkv"),
        ({"tokenizer.ggml.merges": ["no such"]}, "damaged"),
        ({"llama.expert_count": 8}, "expert_count"),
        ({"llama.attention.clamp_kqv": 8.0}, "llama.attention.clamp_kqv"),
        ({"llama.attention.layer_norm_rms_epsilon": None}, "layer_norm_rms_epsilon"),
        ({"llama.block_count": "two"}, "block_count"),
    ],
)
def test_what_is_unknown_is_refused_by_name(changes, said, tmp_path):
    file = gguf_writer.write(TINY / "llama-bf16", tmp_path / "a.gguf", changes=changes)
    assert said in refused("show", FOX, "-m", file, code=3)


def test_a_damaged_file(file):
    whole = file.read_bytes()
    for size in (0, 3, 30, 2000, len(whole) - 100):
        file.write_bytes(whole[:size])
        assert "cut off" in refused("show", FOX, "-m", file, code=3)
    assert f"of its {len(whole):,} bytes" in refused("show", FOX, "-m", file, code=3)
    kind = whole.index(b"token_embd.weight") + len("token_embd.weight") + 20
    file.write_bytes(whole[:kind] + bytes([Type.I8]) + whole[kind + 1 :])
    assert "as I8" in refused("show", FOX, "-m", file, code=3)
    assert f"-m {file}" in refused("show", FOX, "-m", file.parent, code=3)


def test_ollama(file, tmp_path):
    digest, root = hashlib.sha256(file.read_bytes()).hexdigest(), tmp_path / "ollama"
    for folder in ("blobs", "manifests/host/library/tiny"):
        (root / folder).mkdir(parents=True)
    file.rename(root / "blobs" / f"sha256-{digest}")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    (root / "manifests/host/library/tiny/latest").write_text(json.dumps({"layers": [layer]}))
    record = sdpa("show", FOX, "-m", "ollama:tiny", "--json", OLLAMA_MODELS=root).json
    expected = sdpa("show", FOX, "-m", LLAMA, "--json").json["maps"][0]["weights"]
    np.testing.assert_allclose(record["maps"][0]["weights"], expected, atol=1e-4)
    sdpa("show", FOX, "-m", LLAMA, "--tokenizer", "ollama:tiny", OLLAMA_MODELS=root)
    assert "-m ollama:tiny:latest" in refused(
        "show", FOX, "-m", "tiny:latest", OLLAMA_MODELS=root, code=3
    )
    assert "ollama:tiny:latest" in sdpa("models", OLLAMA_MODELS=root).out
    said = refused("show", FOX, "-m", "ollama:tiny:1b", OLLAMA_MODELS=root, code=3)
    assert "It has ollama:tiny:latest" in said
    layer["mediaType"] = "application/vnd.ollama.image.tensor"
    (root / "manifests/host/library/tiny/latest").write_text(json.dumps({"layers": [layer]}))
    assert "tensors" in refused("show", FOX, "-m", "ollama:tiny", OLLAMA_MODELS=root, code=3)


def test_a_file_on_the_hub(hub, file):
    hub.files = {file.name: file.read_bytes(), "tiny-Q8_0.gguf": b"never wanted"}
    show = "show", FOX, "--chat", "--json", "-m"
    assert "isn't downloaded" in refused("models", "owner/model:q4_k_m", code=3, **hub.env)
    record = sdpa(*show, "owner/model:q4_k_m", **hub.env).json
    assert hub.downloads() == {file.name} and record["revision"] == hub.commit
    assert sdpa(*show, "owner/model:q4_k_m", **hub.offline).json == record
    assert "It has Q4_K_M, Q8_0" in refused(*show, "owner/model:Q2_K", code=3, **hub.env)
    assert sdpa(*show, "hf.co/owner/model:q4_k_m", **hub.offline).json == record


def test_what_the_hub_has_is_refused_before_its_download(hub, tmp_path):
    changes = {"general.architecture": "jamba"}
    file = gguf_writer.write(TINY / "llama-bf16", tmp_path / "a-Q8_0.gguf", changes=changes)
    hub.files, show = {file.name: file.read_bytes()}, ("show", FOX, "-m", "owner/model:Q8_0")
    said = refused(*show, code=3, **hub.env)
    assert "architecture jamba" in said and "Downloading" not in said
    for hub.listing in (b"{}", b"<html>Sign in</html>"):
        assert "doesn't answer as a Hugging Face Hub" in refused(*show, code=3, **hub.env)


def test_an_embedding_model(tmp_path):
    model = sdpa_cli.load(gguf_writer.write(TINY / "nomic", tmp_path / "a.gguf"))
    options = {"each": "head", "level": "token", "special": "keep", "pair": "Who slept?"}
    weights = model.attention(TEXT, **options).by_head()
    np.testing.assert_allclose(weights, reference("nomic")["self"], atol=1e-4)
    assert model.predict(FOX, like=FOX).score == pytest.approx(1)
    assert model.predict(FOX, like=TEXT).score < 0.999


@pytest.mark.parametrize("kind", [Type.IQ4_XS, Type.IQ2_XXS, Type.IQ3_S])
def test_the_types_that_need_a_grid(kind):
    from sdpa_cli.checkpoint.weights import upcast

    _, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 60, (3, size), np.uint8)
    found = upcast(blocks.view([(kind.name, "u1", size)]))
    np.testing.assert_array_equal(found, gguf.dequantize(blocks, kind))
