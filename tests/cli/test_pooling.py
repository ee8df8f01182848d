"""Longer units, the rows of one part, phrases and exact heads, against tokens pooled by hand."""

import csv
import io

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.text import captions
from tests.support import BERT, GPT2, SCHEMA, T5, refused, sdpa

PARAGRAPHS = ["The dog ran. The dog sat.", "A red fox\nslept.", "Who?"]
NOTES = "\n\n".join(PARAGRAPHS)
REPLY = ("-m", GPT2, "--bos", "--target", "The dog did. It ran.")
EVERY_HEAD = ("--level", "token", "--special", "keep", "--each", "head")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("spans") / "tokens.json"
    run = sdpa("show", NOTES, *REPLY, *EVERY_HEAD, "--json")
    path.write_bytes(run.raw)
    return path, run.json


def tokens_in(record, part, start, end):
    entries = enumerate(zip(record["key_parts"], record["key_spans"], strict=True))
    return [n for n, (own, span) in entries if own == part and start <= span[0] < end]


def pool_by_hand(tokens, shown, heads=None):
    """A unit runs until the next one starts. The last column is that of the special tokens."""
    maps = {(m["layers"][0], m["heads"][0]): m["weights"] for m in tokens["maps"]}
    weights = np.mean([maps[head] for head in heads or maps], axis=0)
    units = [(p, s) for p, s in zip(shown["key_parts"], shown["key_spans"], strict=True) if s]

    def members(part, span):
        later = [s[0] for p, s in units if p == part and s[0] >= span[1]]
        first = min(s[0] for p, s in units if p == part)
        return tokens_in(tokens, part, 0 if span[0] == first else span[0], min(later, default=999))

    columns = [members(*unit) for unit in units] + [[0]]
    rows = map(members, shown["query_parts"], shown["query_spans"])
    return np.array([[weights[row][:, own].sum(1).mean() for own in columns] for row in rows])


@pytest.mark.parametrize(
    ("options", "queries"),
    [
        ("--level paragraph", [*PARAGRAPHS, "The dog did. It ran."]),
        ("--level line --rows text", [PARAGRAPHS[0], "A red fox", "slept.", "Who?"]),
        ("--level sentence --rows reply", ["The dog did.", "It ran."]),
        ("--level turn --rows reply", ["The dog did. It ran."]),
        ("--level sentence --focus @0-1", [PARAGRAPHS[0]]),
        ("--level sentence --rows text --focus @-1", ["Who?"]),
        ("--level paragraph --focus fox", [PARAGRAPHS[1]]),
    ],
)
def test_units_rows_and_exact_heads(saved, options, queries):
    _, tokens = saved
    live = sdpa("show", NOTES, *REPLY, "-H", "0.1,1.0,1.3", *options.split(), "--json")
    SCHEMA.validate(live.json)
    assert [query.strip() for query in live.json["queries"]] == queries
    expected = pool_by_hand(tokens, live.json, [(0, 1), (1, 0), (1, 3)])
    np.testing.assert_allclose(live.weights, expected, atol=3e-5)
    assert live.json["maps"][0]["pairs"] == [[0, 1], [1, 0], [1, 3]]


@pytest.mark.parametrize("special", ["column", "drop"])
def test_saved_tokens_are_pooled_as_show_would(tmp_path, special):
    path = tmp_path / "tokens.npz"
    by_token = "--each", "head", "--level", "token"
    sdpa("show", NOTES, *REPLY, "--special", special, *by_token, "-o", path)
    for options in (
        ("--level", "sentence", "--rows", "reply", "-H", "0.1,1.0,1.3"),
        ("--level", "word", "--focus", "red fox", "-H", "1.2"),
    ):
        live = sdpa("show", NOTES, *REPLY, "--special", special, *options, "--json")
        again = sdpa("render", path, *options, "--json")
        np.testing.assert_allclose(again.weights, live.weights, atol=1e-5)
        for key in ("queries", "keys", "places", "query_tokens"):
            assert again.json[key] == live.json[key]
    assert "--level token" in refused("render", "-", "--level", "line", stdin=live.raw)


def test_a_phrase_is_the_mean_of_its_tokens_and_no_link_to_itself(saved):
    _, tokens = saved
    run = sdpa(
        "show", NOTES, *REPLY, "--level", "token", "--focus", "RED fox", "--top", 99, "--json"
    )
    start = NOTES.index("red")
    own = tokens_in(tokens, "text", start, start + len("red fox"))
    expected = np.mean([m["weights"] for m in tokens["maps"]], axis=0)[own].mean(axis=0)
    assert run.json["queries"] == ["red fox"]
    np.testing.assert_allclose(run.weights[0], np.roll(expected, -1), atol=1e-5)
    assert {link["key_index"] + 1 for link in run.json["maps"][0]["links"]}.isdisjoint(own)


def test_the_rows_of_a_reply_keep_their_links(tmp_path):
    whole = sdpa("show", NOTES, *REPLY, "--json").json
    sdpa("show", NOTES, *REPLY, "--rows", "reply", "-o", tmp_path / "reply.json")
    reply = sdpa("render", tmp_path / "reply.json", "--json").json
    keys = [[link["key_index"] for link in r["maps"][0]["links"]] for r in (whole, reply)]
    assert keys[1] == keys[0][-len(reply["queries"]) :]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        (GPT2, NOTES, {"target": "The dog did."}),
        (GPT2, "Unbelievable  dogs\tran\nand ran", {"level": "token", "generate": 2}),
        (GPT2, "Go. A rather long sentence, which is cut short. Go.", {"level": "sentence"}),
        (BERT, "the dog ran", {"pair": "the dog " + "long" * 9, "special": "keep"}),
    ],
)
def test_every_printed_label_can_be_typed_back(name, text, options):
    model = sdpa_cli.load(name)
    axes = model.attention(text, **options).result
    for place, label in enumerate(captions.labels(axes, axes.queries, numbered=True)):
        assert model.attention(text, focus=label, **options).to_dict()["focus"] == place, label


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (("--rows", "reply"), "--generate"),
        (("--rows", "pair"), "--pair"),
        (("--focus", "the dog"), "the dog#2 (@4-5)"),
        (("--focus", "@5-3"), "@3-5"),
        (("--focus", "@-99"), "@0 to"),
        (("--focus", "@1 The dog sat."), "--level"),
        (("--focus", "fox red"), "isn't one of the words"),
        (("--pair", "a b", "--focus", "@0--1"), "two parts"),
        (("-H", "0.1,2"), "every head or for none"),
        (("-H", "0.1", "-l", "1"), "Leave out --layer"),
        (("-H", "7.1"), "no layer 7"),
        (("-H", "0.1", "--view", "rollout"), "every layer"),
    ],
)
def test_refusals_give_advice(options, advice):
    assert advice in " ".join(refused("show", NOTES, "-m", BERT, *options).split())


def test_exact_heads_in_captions_csv_and_python():
    assert "mean of heads 0.1, 1.3" in sdpa("show", "a fox", "-m", BERT, "-H", "1.3,0.1").prose
    table = sdpa("show", "a fox", "-m", BERT, "-H", "1.3,0.1", "-f", "csv").out
    assert {row["pairs"] for row in csv.DictReader(io.StringIO(table))} == {"0.1 1.3"}
    model = sdpa_cli.load(BERT)
    each = model.attention("a fox", head=[(0, 1), (1, 3)], each="head").weights
    np.testing.assert_array_equal(each[1], model.attention("a fox", layer=1, head=3).weights)
    with pytest.raises(sdpa_cli.SdpaError, match="are the same"):
        model.attention("a fox", head=[1.10])


def test_find_takes_phrases_and_exact_heads(saved):
    _, tokens = saved
    asked = ("--from", "dog did", "--to", "red fox", "--rows", "reply", "-H", "0.1,1.3")
    found = sdpa("find", NOTES, *REPLY, *asked, "--json").json
    start = tokens["target"].index(" dog")  # a space that is a token joins the next word
    rows = tokens_in(tokens, "target", start, start + len(" dog did"))
    columns = tokens_in(tokens, "text", NOTES.index(" red"), NOTES.index("\nslept"))
    assert (found["from"], found["to"]) == ("dog did", "red fox")
    assert {(row["layer"], row["head"]) for row in found["rows"]} == {(0, 1), (1, 3)}
    for row in found["rows"]:
        weights = np.array(tokens["maps"][4 * row["layer"] + row["head"]]["weights"])
        assert row["weight"] == pytest.approx(weights[rows][:, columns].sum(1).mean(), abs=1e-5)


def test_explain_and_why_keep_to_exact_heads():
    record = sdpa("explain", "a red fox", "-m", GPT2, "-H", "0.1,1.3", "--json").json
    assert (record["layer"], record["head"]) in {(0, 1), (1, 3)}
    assert "word or token" in refused("explain", NOTES, "-m", GPT2, "--level", "line")

    model = sdpa_cli.load(GPT2)
    every, some = (model.why("a red fox", by="head", head=h).effects for h in ("all", "0.1,1.3"))
    np.testing.assert_allclose(some, [[every[0, 1], np.nan], [np.nan, every[1, 3]]], atol=1e-4)
    one, other, both = (model.why("a red fox", head=h).attention for h in ("0.1", "1.3", "0.1,1.3"))
    np.testing.assert_allclose(both, (one + other) / 2, atol=1e-6)
    cut, more = (model.why("a red fox", by="link", head=h) for h in ("0.1,1.3", "1,3"))
    assert not np.allclose(cut.effects, more.effects, equal_nan=True)
    assert "heads 0.1, 1.3" in " ".join(str(cut).split())


def test_cross_attention_by_sentence():
    options = ("-m", T5, "--target", "It ran. It sat.", "--level", "sentence", "--rows", "reply")
    run = sdpa("show", "The dog ran. A fox sat.", *options, "--json")
    assert run.json["queries"] == ["It ran.", "It sat."]
    np.testing.assert_allclose(run.weights.sum(axis=1), 1, atol=1e-5)
