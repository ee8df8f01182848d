"""The figures of `find`, `heads`, `probe`, `explain` and `compute` show what their JSON says."""

import numpy as np
import pytest

import sdpa_cli
from tests.figures import Figure
from tests.support import BERT, FOX, GPT2, THOMAS

SCORE_TITLES = {
    "previous": "share on the previous token",
    "next": "share on the next token",
    "self": "share on the same token",
    "special": "share on special tokens",
    "punctuation": "share on punctuation",
    "duplicate": "duplicate-token score",
    "induction": "induction score",
    "entropy": "entropy (nats)",
    "distance": "mean distance (tokens)",
}
TWO_DECIMALS = 0.00501


def by_head(rows, key):
    scores = np.full((2, 4), np.nan)
    for row in rows:
        scores[row["layer"], row["head"]] = row[key]
    return scores


def assert_darker_where_larger(figure, grid, values):
    darkness = figure.darkness_of(grid).ravel()[np.argsort(values, axis=None)]
    assert np.diff(darkness).min() > -1  # colours are rounded to whole levels
    assert darkness[-1] > darkness[0]


def test_find_has_a_grid_and_ranked_bars():
    figure = Figure("find", FOX, "--from", "fox", "--to", "a", "-m", BERT)
    rows = figure.record["rows"]
    assert any(FOX in words for words in figure.words)

    (grid,) = figure.grids()
    weights = by_head(rows, "weight")
    np.testing.assert_allclose(figure.numbers_in(grid), weights, atol=TWO_DECIMALS)
    assert_darker_where_larger(figure, grid, weights)

    labels = [figure.find(f"{row['layer']}.{row['head']}") for row in rows]
    assert labels == sorted(labels, key=lambda label: label.y)
    longest = figure.bar_after(labels[0])
    assert longest > 50
    for row, label in zip(rows, labels, strict=True):
        assert figure.has_ink(label)
        assert figure.line_after(label)[0].startswith(f"{row['weight']:.3f}")
        expected = longest * row["weight"] / rows[0]["weight"]
        assert figure.bar_after(label) == pytest.approx(expected, abs=1.5)


def test_find_with_no_target_names_the_words():
    figure = Figure("find", FOX, "--from", "fox", "-m", BERT)
    assert len(figure.record["rows"]) == 3
    for row in figure.record["rows"]:
        line = figure.line_after(figure.find(row["key"]))
        assert line[:2] == [f"{row['layer']}.{row['head']}", f"{row['weight']:.3f}"]


def test_heads_has_a_map_under_the_name_of_each_score():
    figure = Figure("heads", "-", "-m", BERT, stdin=THOMAS)
    grids = figure.grids()
    assert len(grids) == len(SCORE_TITLES)
    for score, words in SCORE_TITLES.items():
        title = figure.find(words)
        assert figure.has_ink(title)
        below = [grid for grid in grids if grid[0][0].top > title.y and grid[0][0].left > title.x]
        nearest = min(below, key=lambda grid: grid[0][0].top + grid[0][0].left)
        assert_darker_where_larger(figure, nearest, by_head(figure.record["rows"], score))


def test_heads_sorted_by_a_score_has_its_numbers():
    figure = Figure("heads", "-", "-m", BERT, "--sort", "special", stdin=THOMAS)
    (grid,) = figure.grids()
    scores = by_head(figure.record["rows"], "special")
    assert SCORE_TITLES["special"] in figure.words
    np.testing.assert_allclose(figure.numbers_in(grid), scores, atol=TWO_DECIMALS)
    assert_darker_where_larger(figure, grid, scores)


def test_probe_has_bars_and_baselines():
    pairs = {"near": [(0, 1), (1, 2), (2, 3)], "far": [(0, 3), (3, 0), (0, 2), (1, 3), (3, 1)]}
    links = "text,from,to,relation\n"
    for relation, ends in pairs.items():
        for source, target in ends:
            links += f"{FOX},@{source},@{target},{relation}\n"
    figure = Figure("probe", "-", "-m", BERT, stdin=links)
    rows = figure.record["rows"]
    assert len({row["accuracy"] for row in rows}) == 2

    axis = 2 * (figure.find("0.75").x - figure.find("0.25").x)
    for row in rows:
        label = figure.find(row["relation"])
        assert figure.has_ink(label)
        assert figure.line_after(label) == [
            f"{row['count']}",
            f"{row['layer']}.{row['head']}†",  # so few links can't beat the baseline
            *([f"1 of {row['tied']}"] if row["tied"] > 1 else []),
            row["direction"].replace("->", "→"),
            f"{row['accuracy']:.3f}",
        ]
        assert figure.bar_after(label) == pytest.approx(axis * row["accuracy"], abs=2)

        level = [r for r in figure.rectangles if r.top < label.y - 3 < r.bottom and r.height < 20]
        mark, bar = sorted(level, key=lambda r: r.width)
        assert mark.left - bar.left == pytest.approx(axis * row["baseline"], abs=2)
        assert figure.painted_length(mark) > 0


@pytest.mark.parametrize(
    "command",
    [
        ["explain", "so he slept", "-m", BERT, "-l", 1, "-H", 1, "--focus", "he"],
        [
            *("compute", "--q", "1 0; 0.5 2; -1 1", "--k", "2 1; 0 -1; 1 3; 0.5 0"),
            *("--v", "1 2; 3 4; 5 -6; 0 7", "--labels", "the cat sat", "--focus", "cat"),
        ],
    ],
    ids=["explain", "compute"],
)
def test_the_chain_shows_each_matrix(command):
    figure = Figure(*command[:-2], "--why-scale", *command[-2:])
    record, grids = figure.record, figure.grids()
    assert {*record["queries"], *record["keys"]} <= set(figure.words)

    def grid_over(name):
        caption = figure.find(next(one for one in figure.words if one.split(" = ")[0] == name))
        assert figure.has_ink(caption)
        above = [
            grid
            for grid in grids
            if grid[-1][0].bottom < caption.y and grid[0][0].left < caption.x < grid[0][-1].right
        ]
        return max(above, key=lambda grid: grid[-1][0].bottom)

    names = {"q": "Q", "k": "Kᵀ", "v": "V", "dot": "QKᵀ", "scores": "Scaled"}
    names |= {"weights": "Weights", "output": "Output"}
    for key, name in names.items():
        grid, numbers = grid_over(name), np.array(record[key])
        numbers = numbers.T if key == "k" else numbers
        rounding = TWO_DECIMALS if np.abs(numbers).max() < 10 else 10 * TWO_DECIMALS
        np.testing.assert_allclose(figure.numbers_in(grid), numbers, atol=rounding, err_msg=name)
        darkness = figure.darkness_of(grid)
        assert darkness.flat[np.abs(numbers).argmax()] > darkness.flat[np.abs(numbers).argmin()]
    assert_darker_where_larger(figure, grid_over("Weights"), np.array(record["weights"]))

    # Under "Why scale?", each key has two bars: its weight with the scale, and without.
    focused = np.array(record["weights"][record["queries"].index(command[-1])])
    caption = figure.find("Why scale?")
    bars = [r for r in figure.rectangles if abs(r.left - caption.x) < 0.1 and r.bottom < caption.y]
    own = sorted(bars, key=lambda bar: bar.top)[-2 * len(focused) :: 2]
    lengths = np.array([figure.painted_length(bar) for bar in own])
    np.testing.assert_allclose(lengths / lengths.sum(), focused, atol=0.02)


def test_a_bar_that_runs_off_its_scale_is_marked():
    text = "The dog slept in, so he thought. So. The fox saw Thomas in the sun."
    figure = Figure("show", text, "--level", "sentence", "--focus", "@2", "-m", BERT)
    ((first, second, own, *_),) = figure.record["maps"][0]["weights"]
    assert own > max(first, second)  # and a passage's attention to itself is off the scale
    marked = [text for text in figure.texts if text.words == "»"]
    assert [round(mark.y) for mark in marked] == [round(figure.find(f"{own:.3f}").y)]


def test_shaded_words_in_hebrew_run_from_right_to_left():
    words = ["שלום", "עולם", "גדול"]
    figure = Figure("why", " ".join(words), "-m", GPT2)
    first, second, third = (next(t.x for t in figure.texts if t.words == word) for word in words)
    assert first > second > third


def test_a_long_text_is_shaded_unless_the_matrix_is_asked_for():
    result = sdpa_cli.load("textbook").attention("the dog slept " * 20)
    shaded, matrix = (result.encode("svg", style=s).content.decode() for s in (None, "heatmap"))
    assert "Which words does the text attend to?" in shaded and "attends to (key)" not in shaded
    assert "attends to (key)" in matrix


def test_the_bare_plot_has_no_panel_of_links(real):
    from matplotlib.figure import Figure

    result = sdpa_cli.load(real()).attention("a quick brown fox")
    assert b"clearest link" in result.encode("svg").content
    assert b"clearest link" not in result.encode("svg", no_notes=True).content
    assert result.plot(Figure().add_subplot()).get_xlim()[1] < 360
