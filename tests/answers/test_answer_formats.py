"""The answers of `predict` and `why`, in every format."""

import csv
import html
import io
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import sdpa_cli
from tests.figures import Figure
from tests.reference.task_cases import LONG, PAIR, SHORT, TEXT, write_json
from tests.support import HOSTILE, SCHEMA

BYS = ["word", "sentence", "head", "link"]  # lines and paragraphs are drawn as sentences are
MARKUP = f"<img src=x> {HOSTILE}"
NASTY = f"{MARKUP}.\n\n=so."
TASKS = {
    "bert/classes": {},
    "bert/score": {},
    "bert/tokens": {},
    "bert/question": {"pair": PAIR},
    "bert/mask": {"text": "the [MASK] slept"},
    "gpt2/next": {"generate": 2},
    "bert/embed-cls": {"like": PAIR},
}


def number(text):
    return float(text.replace("−", "-").removesuffix("%"))


def csv_rows(result):
    return list(csv.DictReader(io.StringIO(result.encode("csv").content.decode(), newline="")))


def cells(table):
    return [row.locator("td").all_inner_texts() for row in table.locator("tbody tr").all()]


@pytest.fixture
def page_of(visit, tmp_path):
    def opened(result):
        result.save(tmp_path / "answer.html")
        return visit(tmp_path / "answer.html")

    return opened


def assert_markup_is_shown(result, page):
    """Shaded text has its effects between the words, so only letters and signs are compared."""

    def signs(text):
        return re.sub(r"[\s\d.+−]", "", text)

    drawing = result.encode("svg").content.decode()
    assert not [node for node in ElementTree.fromstring(drawing).iter() if "img" in node.tag]
    lettering = html.unescape("".join(re.findall("<!--(.*?)-->", drawing)))
    assert signs(MARKUP) in signs(lettering)
    assert signs(MARKUP) in signs(page.inner_text("body"))
    assert page.locator("img[src=x]").count() == 0


def assert_every_format(result, column):
    record = result.to_dict()
    SCHEMA.validate(record)
    kind = "dependence" if "by" in record else "prediction"
    assert set(record) <= set(SCHEMA.schema["$defs"][kind]["properties"])
    assert not SCHEMA.is_valid(record | {"rows": [{column: "text"}]})
    values = [float(row[column]) if row[column] else None for row in csv_rows(result)]
    assert values == pytest.approx([row[column] for row in record["rows"]], abs=1e-6)

    assert record["model"] in "".join(result.encode("table").content.decode().split())
    assert ElementTree.fromstring(result.encode("svg").content).tag.endswith("svg")
    assert result.encode("pdf").content.startswith(b"%PDF")
    picture = Image.open(io.BytesIO(result.encode("png", dpi=50).content))
    assert np.ptp(np.asarray(picture.convert("L"))) > 100


@pytest.mark.parametrize("by", BYS)
def test_why_in_every_format(model, by):
    assert_every_format(model("bert/classes").why(LONG, by=by), "effect")


@pytest.mark.parametrize("name", [name for name in TASKS if name != "bert/score"])
def test_predict_in_every_format(model, name):
    result = model(name).predict(**{"text": SHORT} | TASKS[name])
    assert_every_format(
        result, "score" if result.task in ("score", "similarity") else "probability"
    )


@pytest.mark.parametrize("by", ["word", "head", "link"])
@pytest.mark.parametrize("name", TASKS)
def test_the_screen_has_the_largest_effect_for_every_task(model, name, by):
    result = model(name).why(**{"text": SHORT} | TASKS[name], by=by)
    effect, screen = result.rows[0].effect, str(result).replace("−", "-")
    assert f"{effect:+.2f}" in screen or f"{effect:+.3f}" in screen


def test_a_span_in_csv_is_numbers(model):
    for result in (model("bert/classes").why(SHORT), model("bert/tokens").predict(SHORT)):
        spans = [[int(row["start"]), int(row["end"])] for row in csv_rows(result)]
        assert sorted(spans) == [[0, 2], [3, 6], [7, 10], [11, 16], [17, 19]]


def test_markup_on_the_screen_is_left_as_it_is(model):
    text = f"{HOSTILE}\nso he slept"
    assert HOSTILE in str(model("bert/classes").why(text, by="line"))
    assert "[/b]" in str(model("bert/embed-cls").why(SHORT, like=HOSTILE))
    assert "[/b]" in str(model("bert/question").predict("who", pair="[/b]", top=20))


@pytest.mark.parametrize("by", BYS)
def test_hostile_text_stays_text_in_why(model, page_of, by):
    result = model("bert/classes").why(NASTY, by=by)
    assert result.to_dict()["text"] == NASTY
    for row in csv_rows(result):
        assert not any(row.get(column, "").startswith("=") for column in ("label", "query", "key"))
    assert_markup_is_shown(result, page_of(result))


@pytest.mark.parametrize("question", ["predict", "why", "attention"])
def test_a_checkpoints_hostile_labels_stay_text(folder, page_of, tmp_path, question):
    copy = shutil.copytree(folder("bert/classes"), tmp_path / "copy")
    config = json.loads((copy / "config.json").read_text("utf-8"))
    labels = {n: f"=<img src=x>[/b]$_$\x1b[2J{n}" for n in range(3)}
    write_json(copy / "config.json", config | {"id2label": labels})
    result = getattr(sdpa_cli.load(copy), question)(SHORT)
    assert "[/b]$_$" in str(result)
    assert "\x1b" not in str(result)
    assert not any(cell.startswith("=") for row in csv_rows(result) for cell in row.values())
    assert ElementTree.fromstring(result.encode("svg").content).tag.endswith("svg")
    assert page_of(result).locator("img[src=x]").count() == 0


@pytest.mark.parametrize(
    ("name", "option"),
    [("bert/embed-cls", "like"), ("llama-3/next", "answer"), ("bert/score", "pair")],
)
def test_a_hostile_option_stays_text(model, page_of, name, option):
    result = model(name).why(SHORT, **{option: MARKUP})
    assert_markup_is_shown(result, page_of(result))


def test_the_figure_of_predict(folder, expected):
    figure = Figure("predict", TEXT, "-m", folder("bert/multi"))
    rows = expected["bert/multi"][0]
    longest = figure.bar_after(figure.find(rows[0][0]))
    for answer, probability in rows:
        label = figure.find(answer)
        assert figure.has_ink(label)
        assert number(figure.line_after(label)[0]) == pytest.approx(100 * probability, abs=0.06)
        assert figure.bar_after(label) == pytest.approx(longest * probability / rows[0][1], abs=1.5)


def test_the_figure_of_words(folder):
    figure = Figure("why", SHORT, "-m", folder("bert/classes"))
    for row in figure.record["rows"]:
        label = max((t for t in figure.texts if t.words == row["label"]), key=lambda t: t.y)
        effect, after, *_, attention = figure.line_after(label)
        assert figure.has_ink(label)
        assert number(effect) == pytest.approx(row["effect"], abs=0.0051)
        assert number(after) == pytest.approx(100 * row["probability"], abs=0.06)
        assert number(attention) == pytest.approx(row["attention"], abs=0.00051)


@pytest.mark.parametrize("by", ["head", "link"])
def test_the_figure_of_a_grid(folder, expected, by):
    figure = Figure("why", TEXT, "-m", folder("bert/classes"), "--by", by)
    effects = np.array(expected[f"{by}-bert/classes"]["effects"])
    (grid,) = figure.grids()
    np.testing.assert_allclose(figure.numbers_in(grid), effects, atol=0.051)
    assert figure.darkness_of(grid).argmax() == np.abs(effects).argmax()


@pytest.mark.parametrize("by", BYS)
def test_the_page_of_why_lists_the_largest_effects(model, page_of, by):
    result = model("bert/classes").why(LONG, by=by, top=2)
    table = page_of(result).locator("table").last
    column = table.locator("th").all_inner_texts().index("effect")
    listed = [number(row[column]) for row in cells(table)]
    assert listed == pytest.approx([row.effect for row in result.rows[:2]], abs=0.0051)


def test_the_page_of_predict(model, page_of, expected):
    rows = cells(page_of(model("bert/classes").predict(TEXT)).locator("table"))
    for row, (answer, probability) in zip(rows, expected["bert/classes"][0], strict=True):
        assert (row[0], number(row[1])) == (answer, pytest.approx(100 * probability, abs=0.06))
