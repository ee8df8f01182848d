"""The user's own classes, two passages, and sets of answers. Real values are from transformers."""

import csv

import numpy as np
import pytest

import sdpa_cli
from tests.reference.task_cases import PAIR, SHORT, TEXT
from tests.support import GPT2, ROOT, SCHEMA, refused, sdpa

CHARGED, CLASSES = "I was charged twice for my order", "billing,shipping,praise"
WAR = "The war lasted from the year 1732 to the year 17"
YEARS = ROOT / "docs" / "examples" / "years.csv"
CIRCUIT = "0.1,0.3,0.5,5.1,5.5,6.1,6.9,7.10,8.8,8.11,9.1"


def test_zero_shot_classes(real):
    model = sdpa_cli.load(real("nli"))
    result = model.predict(CHARGED, classes=CLASSES)
    np.testing.assert_allclose(result.values, [0.8582, 0.1276, 0.0142], atol=2e-4)
    why = model.why(CHARGED, classes=CLASSES.split(","), answer="shipping")
    assert (why.task, why.labels) == ("zero-shot", CHARGED.split())
    without = model.predict(CHARGED.replace(" twice", ""), classes=CLASSES, answer="shipping")
    assert why.effects[3] == pytest.approx(why.score - without.score, abs=1e-4)
    assert why.probability == pytest.approx(0.1276, abs=2e-4)
    for one in (result, why, model.predict(CHARGED, classes=CLASSES, hypothesis="It is on {}.")):
        SCHEMA.validate(one.to_dict())
    summed = model.why(CHARGED, classes=CLASSES, method="integrated", runs=64)
    assert abs(summed.shortfall) < 0.2 * np.abs(summed.estimates).sum()


def test_zero_shot_classes_are_compared_with_labels(real, tmp_path):
    (tmp_path / "a.csv").write_text(f"text,topic\n{CHARGED},Billing\n{CHARGED},praise\n", "utf-8")
    command = (
        "batch",
        tmp_path / "a.csv",
        "-m",
        real("nli"),
        "--classes",
        CLASSES,
        "--label",
        "topic",
    )
    for ask in ("predict", "why"):
        assert [one["correct"] for one in sdpa(*command, "--ask", ask, "--json").records] == [
            True,
            False,
        ]
    sdpa(*command, "--ask", "why", "-o", tmp_path / "a.html")
    assert "50" in (tmp_path / "a.html").read_text("utf-8")


def test_classes_that_cannot_be_used(real, folder):
    assert "entailment" in refused("predict", "a", "-m", folder("bert/classes"), "--classes", "a,b")
    predict = "predict", "a", "-m", real("nli"), "--classes"
    for classes in ("a", "a,a", "a,,b"):
        assert "different labels" in refused(*predict, classes)
    assert "{}" in refused(*predict, "a,b", "--hypothesis", "It is.")


@pytest.mark.parametrize(("name", "option"), [("bert/score", "pair"), ("mpnet/embed-mean", "like")])
def test_two_passages_give_the_difference_of_their_scores(model, name, option):
    def lead(text):
        first, second = (model(name).predict(text, **{option: one}).score for one in (PAIR, TEXT))
        return first - second

    asked = {option: PAIR, "versus": TEXT}
    why = model(name).why(SHORT, **asked)
    assert model(name).predict(SHORT, **asked).score == pytest.approx(lead(SHORT), abs=1e-5)
    assert why.effects[2] == pytest.approx(lead(SHORT) - lead("so the slept in"), abs=1e-5)
    assert f"rank {'above' if lead(SHORT) > 0 else 'below'} the other" in str(why)
    SCHEMA.validate(why.to_dict())


def test_a_set_of_answers_sums_their_probabilities(real):
    model = sdpa_cli.load(real("gpt2"))
    result = model.predict(WAR, answer=range(33, 100), versus=[f"{n:02}" for n in range(33)])
    assert (result.probability, result.score) == pytest.approx((0.9765, 3.7557), abs=1e-3)
    assert result.to_dict()["answer_set"][:2] == ["33", "34"]
    pronouns = "--answer", "he", "--answer", "him", "--versus", "she", "--versus", "her"
    record = sdpa("why", "The nurse said that", "-m", "gpt2", *pronouns, "--json").json
    assert (record["answer"], record["versus_set"]) == ("he or him", [" she", " her"])
    assert record["score"] == pytest.approx(-1.8547, abs=1e-3)
    SCHEMA.validate(record)


def test_a_set_for_a_mask(model):
    text, predict = "the [MASK] slept", model("bert/mask").predict
    each = [predict(text, answer=word).probability for word in ("dog", "fox")]
    assert predict(text, answer=["dog", "fox", "dog"]).probability == pytest.approx(
        sum(each), rel=1e-4
    )


def test_sets_that_cannot_be_used(folder):
    why = "why", SHORT, "--answer", " he", "--answer"
    assert '" zebra" is' in refused(*why, " zebra", "-m", GPT2)
    assert "both" in refused(*why, " the", "--versus", " he", "-m", GPT2)
    assert "one answer" in sdpa("predict", SHORT, "-m", GPT2, "--answer", "he,so", "--json").err
    assert "once each" in refused(*why, "red", "-m", folder("bert/classes"))


def test_the_greater_than_circuit_in_five_commands(real):
    """Hanna, Liu and Variengien 2023 find MLPs 8 to 11, and head 9.1."""
    assert len(list(csv.DictReader(YEARS.read_text("utf-8").splitlines()))) == 20
    prompts = "batch", YEARS, "-m", real("gpt2"), "--json", "--ask", "why"
    prompts += "--set", "answer=later", "--set", "versus=earlier", "--set", "against=corrupted"

    def mean(*options):
        return sdpa("render", "-", "--mean", "--json", stdin=sdpa(*prompts, *options).raw).json

    mlps = mean("--by", "mlp", "--through", "logits")
    assert {row["layer"] for row in mlps["rows"][:4]} == {8, 9, 10, 11} and mlps[
        "score"
    ] == pytest.approx(2.83, abs=0.01)
    heads = mean("--by", "head", "--through", "logits", "-l", "9", "--shard", "0/4")
    assert heads["rows"][0]["head"] == 1
    assert mean("--circuit", CIRCUIT)["recovered"] == pytest.approx(0.9478, abs=2e-3)
