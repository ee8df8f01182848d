import asyncio
import functools
import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.explorer.overview import Overview
from sdpa_cli.explorer.session import ALL, Session
from sdpa_cli.explorer.window import KEYS, Explorer
from sdpa_cli.explorer.word_panes import MapPane, Sentence
from sdpa_cli.settings import Feeding, Look, Selection
from tests.support import BERT, FOX, HOSTILE, T5, THOMAS, refused, sdpa


def piloted(model=BERT, text=THOMAS, selection=None, **feeding):
    """Runs an async test with the app and its pilot, on a screen of 80 × 24."""

    def decorate(test):
        @functools.wraps(test)
        def run(**fixtures):
            async def drive():
                session = Session(
                    sdpa_cli.load(model), text, Feeding(**feeding), selection or Selection()
                )
                app = Explorer(session, Look())
                async with app.run_test(size=(80, 24)) as pilot:
                    await test(app, pilot, **fixtures)

            with ThreadPoolExecutor() as thread:  # the browser's event loop may hold this one
                thread.submit(asyncio.run, drive()).result()

        run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[2:])
        return run

    return decorate


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def assert_shows(app, text=THOMAS, **options):
    expected = sdpa_cli.load(BERT).attention(text, **options).weights
    np.testing.assert_allclose(app.session.result.maps[0].weights, expected, atol=1e-6)
    assert f"{expected[app.session.query, app.session.key]:.3f}" in screen(app)


@piloted()
async def test_keys_move_and_switch_with_no_new_pass(app, pilot, monkeypatch):
    assert all(does in screen(app) for does in KEYS.values())
    monkeypatch.setattr(app.session.model.loaded.network, "run", None)
    await pilot.press("down", "down", "down", "right", "right", "tab", "down", "right")
    assert "layer 1, head 1" in screen(app) and app.session.query == 1
    assert_shows(app, layer=1, head=1)
    await pilot.press("v", "l", "s")
    assert_shows(app, layer=1, head=1, view="contribution", level="token", special="keep")
    assert app.session.result.queries.labels[app.session.query] == "thought"
    await pilot.press("v")
    assert_shows(app, layer=1, head=1, view="rollout", level="token", special="keep")


@piloted()
async def test_the_mouse(app, pilot):
    await pilot.click(Overview, offset=(11, 3))
    assert_shows(app, layer=0, head=2)
    await pilot.click(Sentence, offset=(10, 1))
    assert "thought →" in screen(app)
    await pilot.click(MapPane, offset=(10, 4))
    assert (app.session.query, app.session.key) == (2, 0)


@piloted()
async def test_ranking_agrees_with_find(app, pilot):
    pair = "--from", f"@{app.session.query}", "--to", f"@{app.session.key}"
    rows = sdpa("find", THOMAS, "-m", BERT, *pair, "--json").json["rows"]
    for key, row in zip(("r", "down", "down"), rows, strict=False):
        await pilot.press(key)
        assert (app.session.layer, app.session.head) == (row["layer"], row["head"])


@pytest.mark.parametrize("options", [{"special": "drop"}, {"view": "contribution"}])
def test_the_means_of_the_overview_are_those_of_show(options):
    model = sdpa_cli.load(BERT)
    session = Session(model, THOMAS, Feeding(), Selection(**options))
    session.choose_words(3, 6)
    for layer, head in [(ALL, ALL), (1, ALL), (ALL, 2), (0, 3)]:
        chosen = {name: n for name, n in (("layer", layer), ("head", head)) if n != ALL}
        expected = model.attention(THOMAS, **chosen, **options).weights[3, 6]
        assert session.pair_weights()[layer, head] == pytest.approx(expected, abs=1e-6)


@piloted()
async def test_editing(app, pilot):
    await pilot.press("e", "ctrl+u", "enter")
    assert "is empty" in screen(app) and app.session.text == THOMAS
    await pilot.press(*HOSTILE, "enter")
    assert_shows(app, HOSTILE)


@piloted()
async def test_saving(app, pilot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await pilot.press("down", "w", "enter")
    assert (tmp_path / "attention.png").read_bytes() == sdpa(
        "show", THOMAS, "-m", BERT, "-l", 0, "-f", "png"
    ).raw
    (tmp_path / "a.json").write_text("mine")
    await pilot.press("w", "ctrl+u", *"a.json", "enter")
    assert "exists" in screen(app) and (tmp_path / "a.json").read_text() == "mine"
    await pilot.press("enter")
    assert json.loads((tmp_path / "a.json").read_bytes())["maps"][0]["layers"] == [0]


@piloted("textbook", " ".join(f"w{n}" for n in range(200)))
async def test_a_long_text_scrolls_and_survives_resizing(app, pilot):
    await pilot.press("tab", *["pagedown"] * 20)
    for size in ((20, 6), (200, 60), (80, 24)):
        await pilot.resize_terminal(*size)
        await pilot.pause()
    assert screen(app).count("w199") >= 3


@piloted(T5, FOX, target="so he")
async def test_cross_attention_has_no_rollout(app, pilot):
    await pilot.press("v", "v")
    assert app.session.selection.view == "weights" and "Rollout" in screen(app)


def test_with_no_terminal_it_points_to_show():
    assert "sdpa show" in refused("explore", FOX, "-m", BERT)


@piloted(selection=Selection(head="0.1,1.2", level="sentence", rows="pair"), pair="He ran. He sat.")
async def test_opens_on_exact_heads_and_the_sentences_of_one_part(app, pilot):
    asked = {"pair": "He ran. He sat.", "head": "0.1,1.2", "rows": "pair"}
    assert "heads 0.1, 1.2" in screen(app) and "@1 He ran." in screen(app)
    assert_shows(app, level="sentence", **asked)
    await pilot.press("l", "tab", "tab", "right")
    assert app.session.query == 1
    assert_shows(app, **asked)
