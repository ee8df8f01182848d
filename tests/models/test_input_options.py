"""Start tokens, chat templates, outputs and masks."""

import json

import numpy as np
import pytest

from tests.support import BERT, FOX, GPT2, LLAMA, T5, THOMAS, TINY, altered, refused, sdpa


def test_a_decoder_masks_later_words():
    record = sdpa("show", "a b c", "-m", GPT2, "--json").json
    assert record["causal"] and record["keys"] == ["a", "b", "c"]
    assert record["maps"][0]["masked"] == [[0, 1, 1], [0, 0, 1], [0, 0, 0]]
    assert record["maps"][0]["weights"][0] == [1, 0, 0]
    assert [link["query"] for link in record["maps"][0]["links"]] == ["b", "c"]
    rows = sdpa("show", "a b c", "-m", GPT2).out.splitlines()[3:6]
    assert [row.count("×") for row in rows] == [2, 1, 0]
    assert "×" not in sdpa("show", "a b c", "-m", BERT).out


def test_a_sliding_window_is_masked_only_where_every_chosen_layer_has_it():
    def masked(layer):
        options = "-m", TINY / "modernbert", "--level", "token", "--special", "keep", "--json"
        return sdpa("show", THOMAS, "-l", layer, *options).json["maps"][0].get("masked")

    assert masked("1,2")[0][:6] == [0, 0, 0, 0, 1, 1]
    assert masked("0,1") is None


def test_the_first_word_of_a_decoder_stays_off_the_colour_scale():
    run = sdpa("show", THOMAS, "-m", GPT2, FORCE_COLOR=1)
    largest = sdpa("show", THOMAS, "-m", GPT2, "--json").weights[:, 1:].max()
    assert "--bos" in run.out and f" {largest:.3g}" in run.out
    record = sdpa("show", THOMAS, "-m", GPT2, "--bos", "--json").json
    assert record["keys"][-1] == "[special]" and record["warnings"] == []


def test_bos_adds_no_second_start_token():
    assert (
        sdpa("show", FOX, "-m", BERT, "--bos", "--json").json
        == sdpa("show", FOX, "-m", BERT, "--json").json
    )


def test_generated_words_are_marked():
    record = sdpa("show", FOX, "-m", GPT2, "--generate", 6, "--json").json
    assert record["text"] == FOX and record["query_parts"][:5] == ["text"] * 4 + ["generated"]
    for label, part, (start, end) in zip(
        record["queries"], record["query_parts"], record["query_spans"], strict=True
    ):
        assert record[part][start:end] == label
    assert "* generated" in sdpa("show", FOX, "-m", GPT2, "--generate", 6).out


def test_generation_stops_at_the_last_position():
    tokens = "--level", "token", "--special", "keep", "--json"
    run = sdpa("show", THOMAS, "-m", GPT2, "--generate", 500, *tokens)
    assert len(run.json["keys"]) == 64 and "Generation stopped" in run.err


def test_the_three_kinds_of_attention_in_an_encoder_decoder():
    def shown(*options):
        record = sdpa("show", "a fox", "-m", T5, "--special", "keep", "--json", *options).json
        return record["attention"], record["causal"], record["queries"], record["keys"]

    source, target = ["a", "fox", "</s>"], ("--target", "so he slept")
    assert shown() == ("encoder", False, source, source)
    assert shown(*target) == ("cross", False, ["so", "he", "slept", "</s>"], source)
    fed = ["<pad>", "so", "he", "slept"]
    assert shown(*target, "--attention", "decoder") == ("decoder", True, fed, fed)


def test_a_chat_template_counts_as_special():
    chat = "show", " a fox ", "-m", LLAMA, "--chat", "--json"
    record = sdpa(*chat).json
    assert record["keys"] == ["a", "fox", "[special]"]
    assert record["key_spans"][:2] == [[1, 2], [3, 6]]
    tokens = "--level", "token", "--special", "keep"
    typed = sdpa("show", "<s>user\na fox</s>\n<s>assistant\n", "-m", LLAMA, "--json", *tokens)
    np.testing.assert_array_equal(sdpa(*chat, *tokens).weights, typed.weights)


def test_a_chat_template_is_sandboxed(tmp_path):
    folder = altered("gpt2", tmp_path)
    template = "{{ messages.__class__.__mro__ }}{{ messages[0].content }}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    assert "unsafe" in refused("show", FOX, "-m", folder, "--chat", code=3)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (BERT, ["--generate", 3], "is an encoder"),
        (GPT2, ["--generate", 0], "1 or more"),
        (BERT, ["--target", "x"], "encoder-decoder"),
        (GPT2, ["--pair", "x"], "pairs"),
        (GPT2, ["--chat"], "no chat template"),
        (GPT2, ["--attention", "cross"], "only decoder attention"),
        (T5, ["--attention", "cross"], "--target"),
        (T5, ["--target", "x", "--generate", 2], "Use one"),
        (T5, ["--target", " "], "--target is empty"),
        (T5, ["--target", "x", "--view", "rollout"], "same words"),
        (BERT, ["--view", "rollout", "--each", "head"], "--each layer"),
        ("textbook", ["--bos"], "no start token"),
    ],
)
def test_options_that_do_not_suit_the_model(model, options, message):
    assert message in refused("show", FOX, "-m", model, *options)
