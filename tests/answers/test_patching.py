"""Patching, the logit lens and an attention weight as the answer, against hooks on transformers."""

import json

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.errors import InputError
from tests.support import GPT2, SCHEMA, T5, TINY, refused, sdpa

REFERENCE = json.loads((TINY / "patching.json").read_text("utf-8"))
LIKELIHOODS = REFERENCE.pop("likelihood")
TEXT = "so the dog slept in"
IOI = "When Mary and John went to the store, John gave a drink to"


def assert_effects(result, expected):
    SCHEMA.validate(result.to_dict())
    np.testing.assert_allclose(result.effects, expected, atol=3e-4)


@pytest.mark.parametrize("name", REFERENCE)
def test_activation_patching(model, name):
    expected, why = REFERENCE[name], model(name).why
    against = expected["other"]
    assert_effects(why(TEXT, by="layer", against=against), expected["layer"])
    assert_effects(why(TEXT, by="mlp"), expected["mlp zeroed"])
    assert_effects(result := why(TEXT, by="mlp", against=against), expected["mlp"])
    assert result.to_dict()["against_score"] == pytest.approx(expected["against_score"], abs=1e-4)
    for part in ("q", "k", "v", "pattern"):
        assert_effects(why(TEXT, by="head", against=against, patch=part), expected[part])
    heads = "0.1,{0}.0,{0}.1".format(expected["last"])
    assert_effects(why(TEXT, by="head", head=heads, together=True), [expected["together"]])


@pytest.mark.parametrize("name", REFERENCE)
def test_path_patching(model, name):
    expected = REFERENCE[name]
    options = {"by": "head", "against": expected["other"]}
    assert_effects(model(name).why(TEXT, through="logits", **options), expected["logits"])
    receivers = "{0}.0,{0}.1".format(expected["last"])
    for part in (part for part in "qkv" if f"through {part}" in expected):
        result = model(name).why(TEXT, through=receivers, patch=part, **options)
        assert_effects(result, expected[f"through {part}"])
    options["by"] = "mlp"
    assert_effects(model(name).why(TEXT, through="logits", **options), expected["mlp logits"])
    if "mlp through q" in expected:
        result = model(name).why(TEXT, through=receivers, patch="q", **options)
        assert_effects(result, expected["mlp through q"])


@pytest.mark.parametrize("name", REFERENCE)
def test_a_circuit(model, name):
    expected = REFERENCE[name]
    result = model(name).why(TEXT, circuit=f"{expected['last']}.0,0.1", against=expected["other"])
    assert_effects(result, [expected["circuit"]])
    kept, against = result.score - expected["circuit"], expected["against_score"]
    assert result.recovered == pytest.approx((kept - against) / (result.score - against), rel=0.02)
    assert sdpa_cli.mean([result, result]).to_dict()["recovered"] == pytest.approx(
        result.recovered, abs=1e-3
    )


@pytest.mark.parametrize("name", REFERENCE)
def test_attribution_patching(model, name):
    options = {"against": REFERENCE[name]["other"], "method": "gradient", "runs": 1}
    for part, expected in REFERENCE[name]["estimates"].items():
        which = {"by": "mlp"} if part == "mlp" else {"by": "head", "patch": part}
        found = model(name).why(TEXT, **which, **options).estimates
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("name", REFERENCE)
def test_the_logit_lens(model, name):
    record = model(name).predict(TEXT, each="layer").to_dict()
    SCHEMA.validate(record)
    found = [[layer["probability"], layer["rank"]] for layer in record["layers"]]
    np.testing.assert_allclose(found, REFERENCE[name]["lens"], atol=1e-4)
    assert record["layers"][-1]["rows"][0]["answer"] == record["answer"]


@pytest.mark.parametrize("name", [name for name in REFERENCE if "link" in REFERENCE[name]])
def test_an_attention_weight_as_the_answer(model, name):
    expected = REFERENCE[name]
    link = {"from_": "in", "to": "slept", "at": f"{expected['last']}.1"}
    result = model(name).why(TEXT, **link)
    assert_effects(result, [*expected["link by word"], np.nan, np.nan])
    assert (result.task, result.score) == ("attention", pytest.approx(expected["link"], abs=1e-4))
    assert_effects(model(name).why(TEXT, by="head", **link), expected["link by head"])


@pytest.mark.parametrize("by", ["link", "mlp", "layer", "head"])
@pytest.mark.parametrize("name", ["gpt2/next", "bert/classes"])
def test_every_change_has_shapley_values_for_a_link(model, name, by):
    options = {"from_": "in", "to": "slept", "at": "1.1", "by": by, "method": "shapley"}
    against = REFERENCE[name]["other"] if by == "layer" else None
    result = model(name).why(TEXT, against=against, **options)
    assert np.nansum(result.effects) == pytest.approx(result.score - result.baseline, abs=1e-4)


def test_the_default_head_is_the_one_that_find_ranks_first():
    words = TEXT, "--from", "in", "--to", "dog", "-m", T5, "--json"
    best, record = sdpa("find", *words).json["rows"][0], sdpa("why", *words).json
    assert record["at"] == f"{best['layer']}.{best['head']}"
    assert record["probability"] == pytest.approx(best["weight"], abs=1e-5)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihood(model, name):
    result = model(name).predict(TEXT, task="likelihood")
    assert result.score == pytest.approx(LIKELIHOODS[name], abs=1e-3)
    assert [row.word for row in result.rows] == TEXT.split()
    other = model(name).predict("a fox", task="likelihood", versus=TEXT)
    assert other.score == pytest.approx(other.values.sum() - LIKELIHOODS[name], abs=1e-3)


def test_predict_scores_an_answer_as_why_does(model):
    options = {"answer": "so he", "versus": "the"}
    asked, explained = (
        f(TEXT, **options) for f in (model("gpt2/next").predict, model("gpt2/next").why)
    )
    assert (asked.answer, asked.score) == ("so he", pytest.approx(explained.score, abs=1e-4))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"by": "layer"}, "--against"),
        ({"from_": "in", "to": "dog", "head": "1.1"}, "with --at"),
        ({"by": "head", "patch": "q"}, "--against"),
        ({"by": "head", "against": TEXT, "through": "1.0"}, "--patch q"),
        ({"by": "head", "against": TEXT, "through": "0.0", "patch": "q"}, "later"),
        ({"by": "head", "against": TEXT, "through": "all", "patch": "q"}, "layer.head"),
        ({"from_": "in"}, "--to"),
        ({"from_": "in", "to": "dog", "at": "0.0", "by": "head"}, "--at"),
        ({"from_": "in", "to": "dog", "at": "1"}, "layer.head"),
        ({"from_": "dog", "to": "in"}, "swap"),
        ({"from_": "in", "to": "dog", "answer": "a"}, "--answer"),
    ],
)
def test_refusals(model, options, advice):
    with pytest.raises(InputError, match=advice):
        model("gpt2/next").why(TEXT, **options)


def test_the_lens_needs_answers_to_rank(folder):
    assert "score" in refused("predict", TEXT, "--each", "layer", "-m", folder("bert/score"))


@pytest.mark.parametrize(("by", "keys"), [("mlp", {"layer"}), ("layer", {"layer", "index"})])
def test_layers_and_mlps_are_averaged(by, keys):
    rows = f"text,other\n{TEXT},{REFERENCE['gpt2/next']['other']}\n{TEXT},{TEXT}\n"
    batch = "batch", "-", "--ask", "why", "--by", by, "--set", "against=other", "-m", GPT2, "--json"
    run = sdpa(*batch, stdin=rows)
    mean = sdpa("render", "-", "--mean", "--json", stdin=run.raw).json
    assert mean["rows"][0].keys() == keys | {"mean", "error", "interval", "p_value", "share_of_gap"}
    assert mean["rows"][0]["mean"] == pytest.approx(
        run.records[0]["rows"][0]["effect"] / 2, abs=1e-5
    )
    assert 'the "other" column' in sdpa("render", "-", "--mean", stdin=run.raw).prose


def test_the_circuit_of_gpt2(real):
    """The values are those of hooks on transformers."""
    model = sdpa_cli.load(real("gpt2"))
    options = {"bos": True, "answer": "Mary", "versus": "John", "by": "head"}
    options["against"] = IOI.replace("John gave", "Mary gave")
    movers = model.why(IOI, through="logits", **options).effects
    np.testing.assert_allclose(movers[[9, 10, 9], [9, 7, 6]], [3.973, -2.876, 1.555], atol=2e-3)
    rows = model.why(IOI, through="9.6,9.9,10.0", patch="q", **options).rows[:4]
    assert [(row.layer, row.head) for row in rows] == [(8, 10), (8, 6), (7, 9), (7, 3)]
    lens = model.predict("The Eiffel Tower is in the city of", each="layer").layers
    assert [layer["rank"] for layer in lens[-5:]] == [64, 10, 2, 1, 1]
