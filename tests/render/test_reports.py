"""The static pages of `find`, `heads` and `probe`, in a real browser."""

import numpy as np
import pytest

import sdpa_cli
from tests.support import BERT, FOX, sdpa


@pytest.fixture
def page_and_record(visit, tmp_path):
    def opened(*command, **options):
        sdpa(*command, "-m", BERT, "-o", tmp_path / "a.html", **options)
        return visit(tmp_path / "a.html"), sdpa(*command, "-m", BERT, "--json", **options).json

    return opened


def cells(table):
    return [row.locator("td").all_inner_texts() for row in table.locator("tbody tr").all()]


def test_find_shows_its_grid_ranking_and_command(page_and_record):
    page, record = page_and_record("find", FOX, "--from", "fox", "--to", "a")
    grid, ranking = (cells(table) for table in page.locator("table").all())
    for row, shown in zip(record["rows"], ranking, strict=True):
        assert shown[:2] == [f"{row['layer']}.{row['head']}", f"{row['weight']:.3f}"]
        assert float(grid[row["layer"]][row["head"]]) == pytest.approx(row["weight"], abs=0.0051)
    lengths = [bar.bounding_box()["width"] for bar in page.locator(".track span").all()]
    weights = np.array([row["weight"] for row in record["rows"]])
    np.testing.assert_allclose(np.array(lengths) / lengths[0], weights / weights[0], atol=0.01)
    assert page.inner_text("pre") == record["command"].replace("'", '"')


def test_heads_shows_a_grid_for_each_score(page_and_record):
    page, record = page_and_record("heads", "-", stdin=FOX)
    assert page.locator("table.grid").count() == 9
    previous = [float(row[1]) for row in cells(page.locator("table").last)]
    assert previous == pytest.approx([row["previous"] for row in record["rows"]], abs=0.0051)


def test_probe_escapes_html(page_and_record):
    page, record = page_and_record("probe", "-", stdin=f"text,from,to,relation\n{FOX},a,fox,<img>")
    ((relation, *_, accuracy, _, _, _),) = cells(page.locator("table"))
    assert (relation, float(accuracy)) == ("<img>", record["rows"][0]["accuracy"])
    assert page.locator("img").count() == 0


def test_a_notebook_shows_the_blocks_and_keeps_its_own_style(visit, tmp_path):
    result = sdpa_cli.load(BERT).find(FOX, "fox", "a", theme="dark")
    notebook = f"<meta charset=utf-8><p id=own>mine</p>{result._repr_html_()}"
    (tmp_path / "notebook.html").write_text(notebook, "utf-8")
    page = visit(tmp_path / "notebook.html")
    assert f"{result.rows[0].weight:.3f}" in page.inner_text(".sdpa")
    colour = "(element) => getComputedStyle(element).color"
    assert page.locator("#own").evaluate(colour) == "rgb(0, 0, 0)"
    assert page.locator(".sdpa h1").evaluate(colour) == "rgb(236, 238, 242)"
