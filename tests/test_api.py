import json
import subprocess
import sys

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.engine import forward
from tests.internals import load, passage_of
from tests.support import BERT, FOX, environment, sdpa


def test_exports():
    assert sorted(sdpa_cli.__all__) == ["SdpaError", "load", "mean", "scaled_dot_product_attention"]
    assert all(callable(getattr(sdpa_cli, name)) for name in sdpa_cli.__all__)
    assert not hasattr(sdpa_cli, "no_such_name")


def test_gives_what_show_prints(tmp_path):
    result = sdpa_cli.load(BERT).attention(FOX, layer=-1, head=[0, 2], top=2)
    show = "show", FOX, "-m", BERT, "-l", -1, "-H", "0,2", "--top", 2
    assert result.to_dict() == sdpa(*show, "--json").json
    assert (result.queries, result.weights.shape, result.weights.dtype) == (
        FOX.split(),
        (4, 5),
        np.float32,
    )
    assert "attends most to" in repr(result)
    for name in ("png", "html", "npz"):
        result.save(tmp_path / f"a.{name}", theme="dark")
        assert (tmp_path / f"a.{name}").read_bytes() == sdpa(
            *show, "--theme", "dark", "-f", name
        ).raw


def test_takes_one_text_and_numpy_indices():
    model = sdpa_cli.load(BERT)
    assert model.attention(FOX, layer=np.int64(1), head=np.arange(2)).maps[0].heads == [0, 1]
    with pytest.raises(sdpa_cli.SdpaError, match="one string"):
        model.explain([FOX, FOX])


def test_each_stacks_the_maps():
    assert sdpa_cli.load(BERT).attention(FOX, each="head").weights.shape == (8, 4, 5)


@pytest.mark.parametrize(
    "options",
    [
        {"layer": 9},
        {"level": "words"},
        {"each": "all"},
        {"layr": 1},
        {"head": []},
        {"pair": 3},
        {"focus": 1},
    ],
)
def test_mistakes_raise_the_one_error(options):
    with pytest.raises(sdpa_cli.SdpaError):
        sdpa_cli.load(BERT).attention(FOX, **options)


LINKS = f"text,from,to\n{FOX},a,fox\n{FOX},fox,quick\n"
QUESTIONS = {
    "find": (
        lambda model: model.find(FOX, "fox", "a", top=3, layer=1, view="contribution"),
        [FOX, "--from", "fox", "--to", "a", "--top", 3, "-l", 1, "--view", "contribution"],
    ),
    "heads": (
        lambda model: model.heads("texts.txt", sort="next", top=2),
        ["texts.txt", "--sort", "next", "--top", 2],
    ),
    "probe": (lambda model: model.probe("links.csv"), ["links.csv"]),
    "explain": (lambda model: model.explain(FOX, focus="fox"), [FOX, "--focus", "fox"]),
}


@pytest.mark.parametrize("command", QUESTIONS)
def test_each_question_gives_what_its_command_does(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.txt").write_text(f"{FOX}\nso he slept\n")
    (tmp_path / "links.csv").write_text(LINKS)
    ask, arguments = QUESTIONS[command]
    result = ask(sdpa_cli.load(BERT))
    assert result.to_dict() == sdpa(command, *arguments, "-m", BERT, "--json").json
    assert repr(result) == sdpa(command, *arguments, "-m", BERT, COLUMNS=120).out
    for name in ("png", "html"):
        result.save(f"a.{name}")
        expected = sdpa(command, *arguments, "-m", BERT, "-f", name).raw
        assert (tmp_path / f"a.{name}").read_bytes() == expected
    with pytest.raises(sdpa_cli.SdpaError, match='not "npz"'):
        result.save("a.npz")


def test_answers_have_arrays():
    model = sdpa_cli.load(BERT)
    each = model.attention(FOX, each="head").weights.reshape(2, 4, 4, 5)
    np.testing.assert_allclose(model.find(FOX, "fox", "a").scores, each[:, :, 3, 0], atol=1e-6)
    assert model.heads().scores["induction"].shape == (2, 4)
    lesson = model.explain(FOX)
    np.testing.assert_allclose(lesson.weights @ lesson.v, lesson.output, atol=1e-6)


def test_heads_is_still_a_number():
    model = sdpa_cli.load(BERT)
    assert (model.layers, model.heads, list(range(model.heads))) == (2, 4, [0, 1, 2, 3])
    assert json.dumps(model.heads) == "4"


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.find(FOX, 3),
        lambda model: model.find(FOX, "fox", top=0),
        lambda model: model.find(FOX, "fox", each="layer"),
        lambda model: model.heads(sort="size"),
        lambda model: model.heads(["a list"]),
        lambda model: model.probe("no-such.csv"),
        lambda model: model.explain(FOX, view="rollout"),
    ],
)
def test_mistakes_in_any_question_raise_the_one_error(ask):
    with pytest.raises(sdpa_cli.SdpaError):
        ask(sdpa_cli.load(BERT))


def test_a_pass_leaves_the_error_handling_of_numpy_alone():
    model, before = load(BERT), np.geterr()
    passing = forward.layers(model, [passage_of(model, FOX)], "self", 1)
    next(passing)
    assert np.geterr() == before


def test_a_batch_ends_only_its_own_workers(tmp_path):
    (tmp_path / "a.txt").write_text("a fox\n" * 40)
    script = f"""
import multiprocessing, sys, time
from sdpa_cli.cli.app import run
host = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,), daemon=True)
host.start()
try:
    run(["batch", {str(tmp_path / "a.txt")!r}, "-m", "textbook", "--json", "-j", "2"])
finally:
    host.join(0.2)
    print(host.is_alive(), file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment())
    assert (done.stderr.split()[-1], len(done.stdout.splitlines())) == (b"True", 40)
