import io
import itertools
import math
import xml.etree.ElementTree as ElementTree
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import sdpa_cli
from sdpa_cli.options import RenderOptions
from sdpa_cli.render import formats
from sdpa_cli.render.colours import channels, ramp, scale_of
from sdpa_cli.render.figure import fonts, to_scene
from sdpa_cli.render.figure.scene import BLANK, Cells
from tests.support import BERT, FOX, GPT2, HOSTILE, T5, THOMAS, lacking, sdpa

STYLES = ["heatmap", "arcs", "text", "links"]


def result_of(model, text, **options):
    return sdpa_cli.load(model).attention(text, **options).value


def scene_of(answer, look):
    return to_scene.lay_out(formats.document_of(answer, look, "figure"), look)


def png_of(answer, look):
    return formats.encode(answer, look, "png").content


def pixels(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGB"))


def corners(label):
    along = np.array([math.cos(math.radians(label.angle)), -math.sin(math.radians(label.angle))])
    up = np.array([along[1], -along[0]]) * label.size
    return np.array(
        [label.origin() + a * label.length * along + u * up for a in (0, 1) for u in (-0.2, 0.76)]
    )


def overlap(one, other):
    """Two rectangles are apart if the direction of some edge separates them."""
    edges = (box[n] - box[0] for box in (one, other) for n in (1, 2))
    return all(
        (one @ e).max() > (other @ e).min() and (other @ e).max() > (one @ e).min() for e in edges
    )


def assert_legible(scene):
    labels = [label for label in scene.labels() if label.text.strip()]
    boxes = np.array([corners(label) for label in labels])
    assert boxes.min() >= 0 and (boxes.max(axis=(0, 1)) <= (scene.width, scene.height)).all()
    low, high = boxes.min(axis=1), boxes.max(axis=1)
    near = np.triu(((low[:, None] < high) & (low < high[:, None])).all(axis=2), 1)
    assert [
        (labels[a].text, labels[b].text)
        for a, b in np.argwhere(near)
        if overlap(boxes[a], boxes[b])
    ] == []


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("count", [1, 2, 5, 13, 30, 60, 120, 250, 512, 700])
def test_no_label_is_clipped_or_overlaps(style, count):
    words = itertools.cycle(["internationalisation", "a", "WWW", ",", "jumpy", "I"])
    text = " ".join(itertools.islice(words, count))
    assert_legible(scene_of(result_of("textbook", text), RenderOptions(style)))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (BERT, {"each": "head", "pair": "who?"}),
        (BERT, {"each": "layer", "special": "keep", "level": "token"}),
        (BERT, {"focus": "he"}),
        (BERT, {"focus": "he", "each": "head"}),
        (GPT2, {"generate": 4, "each": "head", "level": "token"}),
        (T5, {"target": "a fox"}),
        (T5, {"target": THOMAS + " again and again"}),
    ],
)
def test_every_kind_of_map_is_legible(style, model, options):
    result = result_of(model, THOMAS, **options)
    assert_legible(scene_of(result, RenderOptions(style, top=2)))
    picture = pixels(png_of(result, RenderOptions(style, dpi=50)))
    assert (picture[[0, -1]] == 255).all() and (picture[:, [0, -1]] == 255).all()


@pytest.mark.parametrize("model", [BERT, GPT2, "textbook"])
def test_the_figures_of_the_other_questions_are_legible(model, tmp_path):
    (tmp_path / "links.csv").write_text(f"text,from,to,relation\n{FOX},a,fox,determiner\n")
    loaded = sdpa_cli.load(model)
    results = [
        loaded.find(THOMAS, "he"),
        loaded.find(THOMAS, "he", "so"),
        loaded.heads(),
        loaded.heads(sort="distance"),
        loaded.probe(tmp_path / "links.csv"),
        loaded.explain(FOX),
    ]
    for result in results:
        assert_legible(scene_of(result.value, RenderOptions()))


def test_signed_maps_get_a_scale_that_is_centred_on_zero():
    shares = result_of("textbook", "a b c").result
    changes = np.array([[0, -2, 1], [0.5, 0, 0], [0, 0, 0]])
    signed = replace(shares, maps=[replace(shares.maps[0], weights=changes, signed=True)])
    scale = scale_of(signed, RenderOptions(), "light")
    assert (scale.bottom, scale.top, scale.levels([-2, 0, 2]).tolist()) == (-2, 2, [0, 128, 255])
    assert signed.links(signed.maps[0])[0] == (0, 1, -2)


@pytest.mark.parametrize(
    ("look", "name"),
    [
        (RenderOptions(), "light"),
        (RenderOptions(theme="dark", dpi=200), "dark"),
        (RenderOptions(cmap="magma", vmax=1), "magma"),
    ],
)
def test_each_cell_has_the_colour_of_its_weight(look, name):
    result = result_of(GPT2, "a b c d", bos=True)
    weights = result.maps[0].weights[:, :4]
    picture = pixels(png_of(result, look))
    cells = next(s for s in scene_of(result, look).shapes if isinstance(s, Cells) and s.numbers)
    for (row, column), weight in np.ndenumerate(weights):
        x, y = (
            int((start + (n + 0.1) * cells.width) * look.dpi / 72)
            for start, n in ((cells.x, column), (cells.y, row))
        )
        patch = {tuple(pixel) for pixel in picture[y : y + 10, x : x + 10].reshape(-1, 3)}
        if column > row:
            assert cells.colours[row, column] == BLANK and len(patch) == 2  # hatched
        else:
            assert patch == {
                channels(ramp(name)[round(255 * weight / (look.vmax or weights.max()))])
            }
            assert float(cells.numbers[row][column]) == pytest.approx(weight, abs=0.0051)


@pytest.mark.parametrize("name", ["light", "dark"])
def test_lightness_changes_one_way(name):
    lightness = np.array([channels(colour) for colour in ramp(name)[::8]]) @ [0.21, 0.72, 0.07]
    assert len(set(np.sign(np.diff(lightness)))) == 1


@pytest.mark.parametrize("name", ["png", "svg", "pdf", "npz", "html"])
def test_the_same_input_gives_the_same_bytes(name):
    options = "show", FOX, "-m", GPT2, "-f", name
    assert sdpa(*options, SOURCE_DATE_EPOCH=1).raw == sdpa(*options, SOURCE_DATE_EPOCH=9**9).raw


@pytest.mark.parametrize("style", STYLES)
def test_vectors_hold_no_picture_and_text_stays_text(style):
    options = (
        "show",
        f"{HOSTILE} <b> --",
        "-m",
        GPT2,
        "--style",
        style,
        "--title",
        "$$ \x1b --> $5 and $6",
    )
    svg = sdpa(*options, "-f", "svg").raw
    assert not [tag for tag in ElementTree.fromstring(svg).iter() if tag.tag.endswith("image")]
    assert b"$5 and $6" in svg
    pdf = sdpa(*options, "-f", "pdf").raw
    assert b"/Subtype /Image" not in pdf and b"/Type3" not in pdf


def test_the_svg_looks_like_the_png(visit, tmp_path):
    for name in ("svg", "png"):
        sdpa("show", THOMAS, "-m", BERT, "--dpi", 96, "-o", tmp_path / f"a.{name}")
    expected = Image.open(tmp_path / "a.png").convert("L")
    drawn = Image.open(io.BytesIO(visit(tmp_path / "a.svg").screenshot())).convert("L")
    one, other = (
        np.array(i.crop((0, 0, *expected.size)).reduce(6), int) for i in (expected, drawn)
    )
    assert np.abs(one - other).mean() < 3


@pytest.fixture
def no_fonts(monkeypatch):
    def forget():
        for function in vars(fonts).values():
            getattr(function, "cache_clear", list)()

    monkeypatch.setattr(fonts, "_installed", list)
    forget()
    yield
    forget()


def test_with_no_font_there_are_stand_ins_and_one_warning(no_fonts):
    result = result_of("textbook", "猫 สวัสดี 🦊 القطة")
    content, notices = formats.encode(result, RenderOptions(), "svg")
    svg, warnings = content.decode(), [notice.text for notice in notices]
    assert all(text in svg for text in ("‹Han U+732B›", "‹Thai U+0E2A…›", "‹fox face›", "القطة"))
    (warning,) = warnings
    assert all(
        package in warning for package in ("fonts-noto-cjk", "fonts-noto-core", "fonts-symbola")
    )


def test_other_scripts_use_installed_fonts():
    text = "猫 สวัสดี नमस्ते القطة"
    if fonts.warning([text]):
        lacking("fonts-noto-cjk and fonts-noto-core aren't installed")
    for name in ("png", "pdf", "svg"):
        run = sdpa("show", text, "-m", GPT2, "--bos", "-f", name)
        assert run.err == ""
    assert "NotoSansThai" in run.out and "LastResort" not in run.out
