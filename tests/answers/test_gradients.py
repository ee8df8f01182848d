"""The tape against torch's autograd, and estimates that never pass for measured effects."""

import csv
import json

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.engine import tape
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.engine.states import ModelInput, run_batch
from sdpa_cli.errors import InputError
from sdpa_cli.models.batch import HookPoint
from sdpa_cli.options import InputOptions
from tests.internals import load
from tests.reference.recipes import RECIPES, TARGET, TEXT
from tests.reference.task_cases import CASES, PAIR, SHORT, predictions, seeded
from tests.support import LLAMA, SCHEMA, THOMAS, TINY, refused, sdpa

SOUP = "The soup was never warm but the staff were kind"
IOI = "When Mary and John went to the store, John gave a drink to"


@pytest.mark.parametrize("name", RECIPES)
def test_the_gradient_is_that_of_torch(name):
    model = load(str(TINY / name))
    passage = prepare_input(
        model, TEXT, InputOptions(target=TARGET if model.sizes.decoder else None)
    )
    tokens, decoder = passage.tokens, passage.decoder_input
    table = np.zeros((1000, model.network.embedding_width or model.sizes.width))

    def watcher(ids):
        return lambda x, positions: tape.watch(x, lambda found: np.add.at(table, ids, found))

    hooks = {HookPoint("embed", 0, model.sizes.first_stack): watcher(tokens.ids)}
    hooks |= {HookPoint("embed", 0, "decoder"): watcher(decoder.ids)} if decoder else {}
    inputs = ModelInput(tokens, decoder and decoder.ids, range(len(decoder or tokens)), hooks=hooks)
    (states,) = run_batch(model, [inputs])
    tape.backward((states * seeded("direction", states.shape)).sum())
    expected = np.load(TINY / "gradients.npz")[name]
    np.testing.assert_allclose(
        table[np.unique(tokens.ids)], expected, atol=1e-3 * abs(expected).max()
    )


def test_an_operation_with_no_rule_is_named():
    traced = tape.watch(np.ones(3), print)
    for operation, name in ((np.sin, "sin"), (np.cumsum, "cumsum"), (np.asarray, "plain array")):
        with pytest.raises(tape.NoRuleError, match=name):
            operation(traced)


EACH_TASK = [
    name for name in CASES if name.startswith(("bert/", "gpt2/", "t5/")) or "embed" in name
]


@pytest.mark.parametrize("name", EACH_TASK)
def test_integrated_gradients_add_up_for_every_task(name, model):
    """The sum is right only if the gradient passes the whole of the task's score."""
    asked = predictions(CASES[name])[0] | ({"focus": "dog"} if "tokens" in name else {})
    asked |= {"answer": "so he", "versus": "the"} if name == "gpt2/next" else {}
    result = model(name).why(**asked, method="integrated", runs=400)
    assert abs(result.shortfall) < 0.02 * abs(result.total) + 0.01 * np.nansum(
        abs(result.estimates)
    )
    assert abs(result.total) > 1e-3


def test_integrated_gradients_add_up_for_an_attention_weight_and_two_passages(model):
    link = model("bert/classes").why(SHORT, from_="dog", to="so", method="integrated", runs=400)
    ranked = model("bert/score").why(SHORT, pair=PAIR, versus="he", method="integrated", runs=400)
    for result in (link, ranked):
        assert abs(result.shortfall) < 0.03 * abs(result.total)


def test_the_values_of_torch_and_captum(real):
    model = sdpa_cli.load(real("sst2"))
    for method, expected in {
        "gradient": [-0.118, -0.575, -0.09, -0.476, 0.397, 0.377, -0.018, 0.199, 0.356, 0.528],
        "integrated": [-0.037, -0.207, -0.55, 0.316, -1.061, 1.904, 0.695, 0.832, 1.715, 4.855],
    }.items():
        result = model.why(SOUP, answer="POSITIVE", method=method)
        np.testing.assert_allclose(result.estimates, expected, atol=3e-3)
    links = model.why(SOUP, answer="POSITIVE", by="link", method="gradient")
    np.testing.assert_allclose(
        links.estimates[[3, 4, 9], [5, 3, 1]], [0.222, 0.193, -0.178], atol=2e-3
    )
    said = " ".join(str(links).split())
    assert "agree badly" in said and "Estimates, not measured" not in said


def test_estimates_that_agree_are_drawn_as_estimates(real):
    asked = {"bos": True, "answer": "Mary", "versus": "John", "by": "head", "method": "gradient"}
    result = sdpa_cli.load(real("gpt2")).why(IOI, against=IOI.replace("John g", "Mary g"), **asked)
    found = result.estimates[[10, 9, 8, 7, 8], [7, 9, 10, 9, 6]]
    np.testing.assert_allclose(found, [-2.051, 1.652, 1.64, 0.995, 0.95], atol=3e-3)
    assert np.isfinite(result.effects).sum() == 16
    said = " ".join(str(result).split())
    assert "Estimates, not measured" in said and "agree with those effects" in said


@pytest.mark.parametrize("by", ["word", "link", "head", "mlp"])
def test_an_effect_is_always_measured(by, folder, model):
    run = sdpa(
        "why",
        THOMAS,
        "-m",
        folder("bert/classes"),
        "--by",
        by,
        "--method",
        "gradient",
        "--runs",
        3,
        "--json",
    )
    SCHEMA.validate(run.json)
    why = model("bert/classes").why
    result, whole = why(THOMAS, by=by, method="gradient", runs=3), why(THOMAS, by=by)
    assert sdpa("render", "-", "--json", stdin=run.raw).json["rows"] == run.json["rows"]
    is_measured = np.isfinite(result.effects)
    assert is_measured.sum() == min(3, whole.effects.size)
    np.testing.assert_allclose(result.effects[is_measured], whole.effects[is_measured], atol=1e-4)
    assert abs(result.estimates[is_measured]).min() >= abs(result.estimates[~is_measured]).max(
        initial=0
    )
    rows = list(csv.DictReader(result.encode("csv").content.decode().splitlines()))
    assert all(row["estimate"] for row in rows) and sum(bool(row["effect"]) for row in rows) <= 3
    for form in ("html", "svg"):
        assert result.encode(form).content


@pytest.mark.parametrize("by", ["word", "head"])
def test_a_mean_of_estimates_says_so_and_needs_agreement(by, model):
    why, texts = model("bert/classes").why, (SHORT, "so the fox slept in")
    results = [why(text, by=by, method="gradient", runs=2, answer="red") for text in texts]

    def mean_with(agreement):
        return sdpa_cli.mean([one.to_dict() | {"agreement": agreement} for one in results])

    mean = mean_with(0.9)
    assert "by estimates" in str(mean) and "estimate" in mean.encode("csv").content.decode()
    if by == "head":
        expected = np.mean([one.estimates for one in results], 0)
        np.testing.assert_allclose(mean.mean, expected, atol=1e-5)
        assert json.loads(mean.encode("json").content)["measure"] == "estimate"
    with pytest.raises(InputError, match="rank nothing"):
        mean_with(0.5)
    with pytest.raises(InputError, match="method"):
        sdpa_cli.mean([results[0], why(SHORT, by=by, answer="red")])


def test_integrated_gradients_that_do_not_add_up_rank_nothing(real):
    text = "The plot was thin, but the two leads were so charming and funny that I never once"
    text += " looked at my watch during it."
    said = " ".join(str(sdpa_cli.load(real("sst2")).why(text, method="integrated", runs=2)).split())
    assert "don't add up" in said and "Shaded" not in said


def test_what_a_gradient_cannot_do_is_refused(real):
    assert "--knockout" in refused("why", SHORT, "-m", LLAMA, "--method", "gradient")
    assert "--method gradient" in refused(
        "why", SHORT, "-m", LLAMA, "--method", "integrated", "--by", "head"
    )
    assert "embeddings of its own" in refused(
        "why", SHORT, "-m", TINY / "gemma4", "--method", "integrated"
    )
    assert "512 at most" in refused(
        "why", "so " * 600, "-m", real("gpt2"), "--method", "integrated"
    )
