"""A setting of config.json does what it does in transformers, or is refused by name."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.reference.recipes import TEXT, YARN
from tests.reference.variants import VARIANTS
from tests.support import FOX, T5, TINY, altered, refused, sdpa

CAUTIONED = {
    "yarn-added": "rope_theta is 10000 and not 1000",
    "llama3-added-to-neox": "rope_theta is 10000 and not 50",
    "llama-partly-rotary": "partial_rotary_factor has no effect",
    "neox-foreign-base": "only transformers 4 reads",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant(name, tmp_path):
    base, settings = VARIANTS[name]
    options = "-l", -1, "--head", 1, "--level", "token", "--special", "keep", "--json"
    run = sdpa("show", TEXT, "-m", altered(base, tmp_path, **settings), *options)
    np.testing.assert_allclose(run.weights, np.load(TINY / "variants.npz")[name], atol=1e-4, rtol=0)
    assert ("config.json" in run.err) == (name in CAUTIONED)
    assert CAUTIONED.get(name, "") in " ".join(run.err.split())


def test_a_decoder_that_looks_both_ways(tmp_path):
    folder = altered("mistral", tmp_path, is_causal=False)
    record = sdpa("show", FOX, "-m", folder, "--json").json
    assert not record["causal"] and not record["sink"]
    lesson = sdpa("explain", TEXT, "-m", folder).prose
    assert "more than 5 places away" in lesson and "later tokens" not in lesson
    assert "is_causal" in refused("show", FOX, "-m", folder, "--generate", 2)


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("bert", {"is_causal": True}, "is_causal"),
        ("t5", {"is_causal": False}, "is_causal"),
        ("bart", {"is_causal": False}, "is_causal"),
        ("gemma3", {"is_causal": False}, "is_causal"),
        ("gpt2", {"is_causal": None}, "is_causal"),
        ("qwen3", {"per_layer_config": {"1": {"rms_norm_eps": 1}}}, "per_layer_config"),
        ("qwen3", {"rope_scaling": YARN, "partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen3", {"rope_scaling": "yarn"}, "rope_scaling"),
        ("qwen3", {"rope_parameters": YARN | {"rope_theta": 0}}, "rope_theta"),
        ("qwen3", {"head_dim": 4}, "head_dim"),
        ("qwen2-window", {"use_sliding_window": False}, "use_sliding_window"),
        ("neox", {"head_dim": 4}, "head_dim"),
        ("gemma2", {"hidden_size": 32}, "width of 32"),
    ],
)
def test_a_setting_that_is_refused(name, settings, said, tmp_path):
    assert said in refused("show", FOX, "-m", altered(name, tmp_path, **settings), code=3)


def test_flan_t5_without_its_head_does_not_generate(tmp_path):
    file = altered("flan-t5", tmp_path, architectures=["T5Model"]) / "model.safetensors"
    save_file({name: t for name, t in load_file(file).items() if "lm_head" not in name}, file)
    assert "language-model head" in refused("show", FOX, "-m", file.parent, "--generate", 2)


def test_t5_reads_past_the_length_that_it_was_trained_on():
    options = "-m", T5, "-l", 0, "--level", "token", "--special", "keep", "--focus", "so", "--json"
    text = "so" + " he" * 600
    whole = sdpa("show", text, *options)
    assert len(whole.json["keys"]) > 600 and "trained on 512" in " ".join(whole.err.split())
    assert len(sdpa("show", text, *options, "--truncate").json["keys"]) <= 512
    assert "sdpa takes 4,096" in refused("show", " he" * 5000, "-m", T5)


def test_generation_names_the_settings_that_it_passes_over(tmp_path):
    folder = altered("gpt2", tmp_path)
    (folder / "generation_config.json").write_text('{"repetition_penalty": 1.3, "num_beams": 1}')
    warned = sdpa("show", FOX, "-m", folder, "--generate", 2).err
    assert "repetition_penalty" in warned and "num_beams" not in warned
