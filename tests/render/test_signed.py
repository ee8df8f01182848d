"""Arrays with negative numbers, and saved answers that aren't maps."""

import json

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.api import reopen
from sdpa_cli.render.colours import ramp
from sdpa_cli.render.figure import to_scene
from sdpa_cli.render.figure.scene import Box, Cells
from tests.support import BERT, FOX, GPT2, SCHEMA, refused, sdpa

NUMBERS = np.array([[0.5, -2.0, 0.0], [1.5, 0.2, -0.4], [-0.7, 0.1, 0.3]])


@pytest.fixture
def opened(tmp_path):
    def result(array, labels=None, **options):
        np.save(tmp_path / "a.npy", array)
        return reopen(tmp_path / "a.npy", labels, **options)[0]

    return result


def shapes(result):
    return to_scene.lay_out(result.describe("figure"), result.render_options).shapes


@pytest.mark.parametrize("style", ["heatmap", "arcs", "text", "links"])
def test_every_style_writes_the_signs(style, opened):
    result = opened(NUMBERS, "a b c", style=style)
    numbers = [n for s in shapes(result) if isinstance(s, Cells) for row in s.numbers for n in row]
    drawn = " ".join([*numbers, *(getattr(shape, "text", "") for shape in shapes(result))])
    for written in (repr(result), drawn):
        assert all(number in written for number in ("−2.0", "+1.5", "−0.7"))
    assert (b"<td" if style == "heatmap" else b"<img") in result.encode("html").content


def test_the_scale_is_centred_on_zero(opened):
    cells = next(s for s in shapes(opened(NUMBERS)) if isinstance(s, Cells) and s.numbers)
    assert cells.colours[0].tolist() == ramp("light signed")[[159, 0, 128]].tolist()


def test_cells_without_numbers_keep_their_sign_in_grey(opened):
    array = np.ones((40, 40))
    array[3, :7] = -1
    result = opened(array)
    dashes = [s for s in shapes(result) if isinstance(s, Box) and 5 < s.width < 9 and s.height < 2]
    assert len(dashes) == 7
    assert "▼" * 7 in repr(result) and result.encode("html").content.decode().count(">−<") == 7


@pytest.mark.parametrize(("factor", "written"), [(1e-6, "−2e-6"), (1e3, "−2000"), (1e7, "−2e7")])
def test_tiny_and_huge_numbers_are_written(factor, written, opened):
    assert f" {written} " in repr(opened(NUMBERS * factor))


def test_a_signed_array_comes_from_any_file_and_opens_again(tmp_path):
    np.savez(tmp_path / "a.npz", NUMBERS)
    np.savez(tmp_path / "b.npz", attention=NUMBERS, ids=[1, 2, 3])
    np.savetxt(tmp_path / "a.txt", NUMBERS)
    (tmp_path / "a.csv").write_text(",x,y,z\na,0.5,-2,0\nb,1.5,0.2,-0.4\nc,-0.7,0.1,0.3\n")
    for name in ("a.npz", "b.npz", "a.txt", "a.csv"):
        run = sdpa("render", tmp_path / name, "--json")
        SCHEMA.validate(run.json)
        np.testing.assert_array_equal(run.weights, NUMBERS)
    assert (run.json["queries"], run.json["keys"]) == (list("abc"), list("xyz"))
    for name in ("saved.json", "saved.npz"):
        sdpa("render", tmp_path / "a.csv", "-o", tmp_path / name)
        assert sdpa("render", tmp_path / name).out == sdpa("render", tmp_path / "a.csv").out
    np.savez(tmp_path / "c.npz", q=NUMBERS, k=NUMBERS)
    assert "2 arrays: q, k" in refused("render", tmp_path / "c.npz")
    assert "signed" in refused("render", tmp_path / "a.npz", "--view", "rollout")


def test_minus_infinity_is_masked(opened):
    record = opened(np.where(np.tri(3), NUMBERS, -np.inf)).to_dict()
    assert record["maps"][0]["masked"] == [[0, 1, 1], [0, 0, 1], [0, 0, 0]]


def test_many_signed_maps_share_a_scale_and_have_names(opened):
    page = opened(np.stack([NUMBERS, NUMBERS / 4]), each="head").encode("html").content.decode()
    assert page.count('class="ramp"') == 1 and "layer 0, head 1" in page


def test_a_saved_answer_is_drawn_from_its_rows(tmp_path):
    gpt2 = sdpa_cli.load(GPT2)
    answers = [gpt2.why(FOX, by=by) for by in ("word", "head", "link")]
    answers += [gpt2.predict(FOX), sdpa_cli.load(BERT).find(FOX, "fox", "quick")]
    for answer in answers:
        record = answer.to_dict()
        (tmp_path / "a.json").write_text(json.dumps(record))
        (again,) = reopen(tmp_path / "a.json")
        assert again.to_dict() == record
        assert again.encode("csv").content == answer.encode("csv").content
        best = record["rows"][0]
        number = best.get("effect", best.get("weight"))
        written = f"{best['probability']:.1%}"[:-2] if number is None else f"{abs(number):.3f}"
        assert written in repr(again) and again.encode("png").content.startswith(b"\x89PNG")
