"""What a notebook needs: models in memory, lists of texts, figures, frames and file objects."""

import gc
import io
import json
import pickle
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from nbclient import NotebookClient
from PIL import Image

import sdpa_cli
from tests.support import BERT, FOX, GPT2, ROOT, TINY

TEXTS = ["=a $fox$ slept", "so the fox slept in"]
CALLS = {
    "attention": lambda model, text: model.attention(text),
    "each": lambda model, text: model.attention(text, each="layer"),
    "diff": lambda model, text: model.diff(text, "the fox slept"),
    "predict": lambda model, text: model.predict(text),
    "why": lambda model, text: model.why(text),
    "heads": lambda model, text: model.why(text, by="head"),
    "explain": lambda model, text: model.explain(text),
    "layer": lambda model, text: model.explain(text, all_heads=True),
    "find": lambda model, text: model.find(text, "slept", "fox"),
}


class InMemory:
    """Stands in for a model or a tokenizer of transformers."""

    def __init__(self, *files):
        self.files = files

    def save_pretrained(self, folder):
        self.folder = Path(folder)
        for name in self.files:
            shutil.copy(TINY / "bert" / name, folder)


def test_a_model_in_memory():
    weights = InMemory("config.json", "model.safetensors")
    with pytest.raises(sdpa_cli.SdpaError, match="tokenizer=tokenizer"):
        sdpa_cli.load(weights)
    model = sdpa_cli.load(weights, tokenizer=InMemory("tokenizer.json"))
    result = model.attention(FOX)
    np.testing.assert_array_equal(result.weights, sdpa_cli.load(BERT).attention(FOX).weights)
    assert result.to_dict()["model"] == "InMemory in memory" and weights.folder.exists()
    del model, result
    gc.collect()
    assert not weights.folder.exists()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_method_and_result(call):
    model = sdpa_cli.load(GPT2)
    results = call(model, pd.Series(TEXTS, index=[7, 3]))
    for text, result in zip(TEXTS, results, strict=True):
        np.testing.assert_allclose(np.asarray(result), np.asarray(call(model, text)), atol=1e-5)
    result = pickle.loads(pickle.dumps(results[0]))
    assert len(result.labels) == len(np.asarray(result)) and "\n" not in repr(result)
    assert len(result.to_frame()) > 1
    with pytest.raises(sdpa_cli.SdpaError, match=r"texts\[1\]"):
        call(model, [TEXTS[0], " "])


def test_a_frame_has_the_text_and_numbers_as_they_are():
    result = sdpa_cli.load(GPT2).attention(TEXTS[0], head="1.2")
    frame = result.to_frame()
    assert frame["query"][0] == "=" and set(zip(frame["layer"], frame["head"], strict=True)) == {
        (1, 2)
    }
    np.testing.assert_array_equal(frame["weight"], result.weights.ravel())


def test_a_plot_stays_in_its_axes():
    figure, picture = Figure((8, 4)), io.BytesIO()
    left, right = figure.subplots(1, 2)
    left.set_axis_off()
    assert sdpa_cli.load(GPT2).attention(TEXTS[0]).plot(right) is right
    figure.savefig(picture, format="png")
    halves = np.split(np.asarray(Image.open(picture).convert("L")), 2, axis=1)
    assert halves[0].min() == 255 and halves[1].min() < 100


def test_a_plot_takes_the_options_for_drawing():
    result = sdpa_cli.load(GPT2).attention(TEXTS[0])
    whole, bare = (result.plot(Figure().subplots(), **own) for own in ({"no_notes": False}, {}))
    assert bare.get_ylim()[0] < whole.get_ylim()[0]


def test_saving_to_an_open_file():
    result, binary, text = sdpa_cli.load(BERT).attention(FOX), io.BytesIO(), io.StringIO()
    result.save(binary, "png")
    result.save(text, "json")
    assert binary.getvalue().startswith(b"\x89PNG") and json.loads(text.getvalue())["text"] == FOX
    for arguments, said in (((binary,), "Name the format"), ((text, "png"), '"wb"')):
        with pytest.raises(sdpa_cli.SdpaError, match=said):
            result.save(*arguments)


def test_the_example_notebook_runs_and_names_complete(real):
    real()
    notebook = nbformat.read(ROOT / "docs/examples/tour.ipynb", 4)
    typed = "sdpa_cli.lo", "model.wh", "model.why(met"
    complete = f"""
import IPython
with IPython.core.completer.provisionalcompleter():
    completions = get_ipython().Completer.completions
    print([one.text for line in {typed} for one in completions(line, len(line))])
"""
    notebook.cells.append(nbformat.v4.new_code_cell(complete))
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": ROOT}}).execute()
    page, frame, plot, names = (cell.outputs[-1] for cell in notebook.cells if "outputs" in cell)
    assert "Thomas" in page.data["text/html"] and "0.648" in frame.data["text/plain"]
    assert "image/png" in plot.data
    assert all(name in names.text for name in ("load", "why", "method="))


def test_heads_takes_texts(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS), "utf-8")
    model = sdpa_cli.load(GPT2)
    np.testing.assert_array_equal(model.heads(pd.Series(TEXTS)), model.heads(tmp_path / "a.txt"))
