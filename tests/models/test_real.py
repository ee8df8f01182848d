"""Pretrained models, against values from transformers 5 (float32, eager attention)."""

import numpy as np
import pytest

from tests.support import FOX, THOMAS, TINY, refused, sdpa

FOX_VIEWS = {
    "weights": """.0927 .0844 .0683 .1058 .6487  .0838 .0757 .0945 .0613 .6846
                  .0630 .0677 .0877 .0946 .6870  .0509 .0332 .0865 .0776 .7518""",
    "contribution": """.1620 .1826 .1631 .2686 .2237  .1960 .1657 .2650 .1722 .2012
                       .1417 .1612 .2283 .2788 .1902  .1585 .1048 .2421 .2408 .2536""",
    "rollout": """.0548 .0327 .0267 .0273 .8585  .0367 .0461 .0271 .0214 .8687
                  .0337 .0288 .0416 .0239 .8720  .0309 .0240 .0238 .0364 .8849""",
}


@pytest.mark.parametrize("view", FOX_VIEWS)
def test_a_quick_brown_fox(real, view):
    real()
    run = sdpa("show", FOX, "--view", view, "--json")
    assert run.json["keys"] == [*FOX.split(), "[special]"]
    assert len(run.json["revision"]) == 40
    np.testing.assert_allclose(
        run.weights.ravel(), np.array(FOX_VIEWS[view].split(), float), atol=1e-4
    )


def test_every_head_of_the_default_model(real):
    run = sdpa(
        "show",
        THOMAS,
        "-m",
        real(),
        "--each",
        "head",
        "--level",
        "token",
        "--special",
        "keep",
        "--json",
    )
    expected = np.load(TINY / "minilm.npz")["self"]
    weights = np.array([shown["weights"] for shown in run.json["maps"]])
    np.testing.assert_allclose(weights.reshape(expected.shape), expected, atol=1e-4, rtol=0)


def test_too_many_tokens(real):
    message = refused("show", "word " * 720, "-m", real())
    assert "722" in message and "512" in message and "--truncate" in message


@pytest.mark.parametrize("name", ["minilm", "gpt2", "t5"])
def test_words_are_the_same_on_every_tokenizer(real, name):
    text = "Tokenization unbelievably complicates interpretability"
    run = sdpa("show", text, "-m", real(name), "--json")
    assert run.json["queries"] == text.split()
    np.testing.assert_allclose(run.weights.sum(axis=1), 1, atol=1e-5)


def test_cross_attention_rows_are_the_words_produced(real):
    text = "translate English to German: The house is small."
    run = sdpa("show", text, "-m", real("t5"), "--generate", 20, "-l", "4-5", "--json")
    assert run.json["generated"] == "Das Haus ist klein."
    row, column = run.json["queries"].index, run.json["keys"].index
    assert run.weights[row("klein"), column("small")] == pytest.approx(0.3702, abs=1e-4)
    assert run.weights[row("Haus"), column("house")] == pytest.approx(0.2528, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "added"), [("gpt2", " the capital of the French"), ("smollm2", " Paris. Paris is the")]
)
def test_generation(real, name, added):
    run = sdpa("show", "The capital of France is", "-m", real(name), "--generate", 5, "--json")
    assert run.json["generated"] == added


def test_chat(real):
    record = sdpa("show", "Who slept?", "-m", real("smollm2"), "--chat", "-l", 0, "--json").json
    assert record["keys"] == ["Who", "slept", "?", "[special]"] and not record["sink"]
