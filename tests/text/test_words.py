"""Words, sentences, and the names by which a user selects them."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import sdpa_cli
from sdpa_cli.text.words import find_words, number_repeats, select_word
from tests.support import BERT, GPT2, T5, TINY, refused, sdpa

MODELS = [sdpa_cli.load(name) for name in (BERT, GPT2, T5, TINY / "roberta-bf16", "textbook")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't re-use it’s a_b", "Don't|re-use|it’s|a_b"),
        ("3.5 of 1,000. End,next", "3.5|of|1,000|.|End|,|next"),
        ("'a' -b c- d--e", "'|a|'|-|b|c|-|d|-|-|e"),
        ("cafe\u0301 नमस्ते Кошка", "cafe\u0301|नमस्ते|Кошка"),
        ("你好ab世界 ねこカ", "你|好|ab|世|界|ね|こ|カ"),
        ("hi👩‍👩‍👧🇫🇷👍🏽x1️⃣", "hi|👩‍👩‍👧|🇫🇷|👍🏽|x|1️⃣"),
    ],
)
def test_what_a_word_is(text, words):
    assert [text[start:end] for start, end in find_words(text)] == words.split("|")


@pytest.mark.parametrize(
    ("model", "text", "rows"),
    [
        (1, "café 你好 🙂", ["café", "你", "好", "🙂"]),
        (1, "a   b ", ["a", "b"]),
        (1, "a\nb", ["a", "\n", "b"]),
        (0, "a\nb", ["a", "b"]),
        (0, "the [MASK] saw", ["the", "[MASK]", "saw"]),
        (0, "CAFE\u0301 Fox", ["CAFE\u0301", "Fox"]),
    ],
)
def test_labels_are_as_typed(model, text, rows):
    assert MODELS[model].attention(text).queries == rows


texts = st.text(
    st.characters(exclude_categories=("Cc", "Cs")) | st.sampled_from(" \n\t'-.,a1é\u200b"),
    max_size=12,
)


@given(
    texts,
    st.sampled_from(MODELS),
    st.sampled_from(["word", "token"]),
    st.sampled_from(["column", "keep", "drop"]),
)
def test_every_token_lands_in_one_row(text, model, level, special):
    try:
        result = model.attention(text, level=level, special=special)
    except sdpa_cli.SdpaError as problem:
        assert "empty" in str(problem) or "no tokens" in str(problem)
        assume(False)
    np.testing.assert_allclose(result.weights.sum(axis=1), 1, atol=1e-5)
    record = result.to_dict()
    spans = [span for span in record["query_spans"] if span]
    labels = [
        label for label, span in zip(result.queries, record["query_spans"], strict=True) if span
    ]
    assert [text[start:end] for start, end in spans] == labels
    if level == "word":
        edges = [edge for span in spans for edge in span]
        assert edges == sorted(edges)


@given(st.lists(st.sampled_from(["dog", "Dog", "the", "#", "é", "e\u0301"]), min_size=1))
def test_every_word_can_be_named(labels):
    selected = [select_word(labels, name, "--focus") for name in number_repeats(labels)]
    assert selected == list(range(len(labels)))


@pytest.mark.parametrize(
    ("name", "index"),
    [("dog#first", 1), ("dog#last", 4), ("saw#last", 2), ("the dog#last", 3)],
)
def test_first_and_last_choose_among_repeats(name, index):
    assert MODELS[0].attention("the dog saw the dog", focus=name).to_dict()["focus"] == index


def test_first_and_last_stay_within_rows():
    result = MODELS[0].attention("a dog", pair="dog dog", rows="pair", focus="dog#first")
    assert result.to_dict()["focus"] == 2


def test_find_takes_last_and_suggests_it():
    command = "find", "the dog saw the dog", "-m", BERT, "--from", "saw", "--to"
    assert sdpa(*command, "dog#last", "--json").json["rows"][0]["key_index"] == 4
    assert "#last" in refused(*command, "dog")


def test_an_html_line_break_after_a_stop_ends_a_sentence():
    sentences = ["It ran.<br /><br />", "It sat!<BR>", "So<br>he slept."]
    assert MODELS[0].attention("".join(sentences), level="sentence").queries == sentences


def test_c1_control_characters_are_read_but_never_printed():
    text = "a\x85 fox \x96 slept"
    assert MODELS[0].attention(text).queries == [
        "a",
        "fox",
        "slept",
    ]  # BERT drops them
    out = sdpa("show", text, "-m", GPT2).out
    assert "U+0096" in out and "\x96" not in out
