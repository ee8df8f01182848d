"""Many texts in Python, and results as NumPy arrays."""

import numpy as np
import pandas as pd
import pytest

import sdpa_cli
from tests.support import BERT, FOX, GPT2, THOMAS

TEXTS = [FOX, THOMAS, "fox", FOX.upper(), *(f"the dog ran {'far ' * n}" for n in range(9))]


@pytest.mark.parametrize("many", [list, np.array, pd.Series, iter])
def test_many_texts_give_what_each_gives(many):
    model = sdpa_cli.load(BERT)
    results = model.attention(many(TEXTS), layer=1)
    assert [result.text for result in results] == TEXTS
    for text, result in zip(TEXTS, results, strict=True):
        np.testing.assert_allclose(result, model.attention(text, layer=1).weights, atol=1e-6)
    assert model.attention(many([])) == []


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([FOX, " "], r"texts\[1\]: .*empty"),
        ([FOX, FOX, float("nan")], r"texts\[2\] is nan"),
        (pd.DataFrame({"text": [FOX]}), "one column"),
        ([{"role": "user", "content": FOX}], "messages="),
    ],
)
def test_a_bad_text_is_named(texts, message):
    with pytest.raises(sdpa_cli.SdpaError, match=message):
        sdpa_cli.load(BERT).attention(texts)


def test_an_array_of_layers_and_heads():
    model = sdpa_cli.load(BERT)
    grid = model.attention(FOX, each="head").by_head()
    assert grid.shape == (2, 4, 4, 5)
    assert np.array_equal(grid[1, 2], model.attention(FOX, layer=1, head=2).weights)
    some = model.attention(FOX, each="head", head="0.3,1.2").by_head()
    assert np.array_equal(some[1, 0], grid[1, 2]) and np.isnan(some[0, 0]).all()
    with pytest.raises(sdpa_cli.SdpaError, match='each="head"'):
        model.attention(FOX).by_head()


def test_a_classifier_keeps_each_label_in_its_place(real):
    model = sdpa_cli.load(real("sst2"))
    results = [model.predict("awful"), model.predict("great")]
    assert results[1].labels == ["NEGATIVE", "POSITIVE"]
    assert np.stack(results).round(2).tolist() == [[1, 0], [0, 1]]


def test_every_result_is_an_array(tmp_path):
    model = sdpa_cli.load(GPT2)
    (tmp_path / "links.csv").write_text(f"text,from,to\n{FOX},fox,a\n", "utf-8")
    results = [
        (model.attention(FOX), "weights"),
        (model.diff(FOX, "a slow brown fox"), "weights"),
        (model.explain(FOX), "weights"),
        (model.predict(FOX), "values"),
        (model.why(FOX), "effects"),
        (model.why(FOX, by="head"), "effects"),
        (model.find(FOX, "fox", "quick"), "scores"),
        (model.probe(tmp_path / "links.csv"), "accuracies"),
    ]
    for result, name in results:
        assert np.array_equal(np.asarray(result), getattr(result, name))
        assert np.asarray(result, np.float16).dtype == np.float16
    heads = model.heads()
    assert np.array_equal(np.asarray(heads)[..., 1], heads.scores["next"])
    assert np.stack(model.attention([FOX, FOX])).shape == (2, 4, 4)
    copy = np.array(results[0][0])
    copy[:] = 0
    assert results[0][0].weights.any()
