"""The interactive page ranks heads for a link, as `find` does."""

import numpy as np
import pytest

from tests.browsing import click, is_on_screen, ready, tap, word
from tests.support import BERT, GPT2, T5, THOMAS, sdpa

HE = 8


def listed(page):
    """Each ranked head's name, its weight, and perhaps the word "neighbour"."""
    return [text.split() for text in page.locator("#ranked button").all_inner_texts()]


def assert_ranks_as_find(page, *options):
    found = sdpa("find", THOMAS, *options, "--json").json
    rows = listed(page)
    assert [row[0] for row in rows] == [f"{r['layer']}.{r['head']}" for r in found["rows"]]
    assert [len(row) == 3 for row in rows] == [r["neighbour"] for r in found["rows"]]
    weights = [row["weight"] for row in found["rows"]]
    np.testing.assert_allclose([float(row[1]) for row in rows], weights, atol=0.00053)
    squares = [float(text) for text in page.locator(".score").all_inner_texts() if text]
    np.testing.assert_allclose(squares, np.ravel(found["scores"]), atol=0.0051)


def assert_found(page):
    assert page.inner_text("#scope") == "layer 1, head 3"
    assert page.inner_text("#readout").startswith("he attends most to Thomas\xa00.648")
    assert is_on_screen(page.locator("#readout")) and is_on_screen(page.locator("#caveat"))
    assert page.evaluate("location.hash") == "#heads=1.3&word=8&to=0"


def test_he_to_thomas_takes_three_clicks_or_taps(real, page_of, phone_of):
    for opened, press in ((page_of, click), (phone_of, tap)):
        page = opened("show", THOMAS, "-m", real())
        assert "rank the heads" in page.inner_text("#to")
        press(page, word(page, HE))
        press(page, word(page, 0, "#keys"))
        press(page, page.locator("#ranked button").first)
        assert_found(page)
        page.reload()
        assert_found(ready(page))


def test_by_keyboard_and_with_neighbours_marked(real, page_of):
    page = page_of("show", THOMAS, "-m", real())
    page.focus("#theme")
    for key in ("Tab", "End", "ArrowLeft", "ArrowLeft", *["Enter", "Tab"] * 2, "Enter"):
        page.keyboard.press(key)
        if page.locator("#keys :focus").count():
            page.keyboard.press("Home")
    assert_found(page)
    click(page, word(page, HE - 1, "#keys"))
    assert {len(row) for row in listed(page)} == {2, 3}
    assert_ranks_as_find(page, "--from", "he", "--to", "so")


@pytest.mark.parametrize(
    ("options", "source"),
    [
        (["-m", BERT, "--special", "drop"], 3),
        (["-m", BERT, "--view", "contribution"], 3),
        (["-m", GPT2, "--level", "token", "-l", 1], 5),
        (["-m", T5, "--target", "so he slept"], 2),
    ],
)
def test_the_ranking_matches_find(page_of, options, source):
    page = page_of("show", THOMAS, *options, fragment=f"#word={source}&to=1")
    assert_ranks_as_find(page, *options, "--from", f"@{source}", "--to", "@1")


def test_masked_links_and_links_to_a_sink_are_explained(page_of):
    page = page_of("show", THOMAS, "-m", GPT2, fragment="#word=2&to=5")
    assert listed(page) == [] and "only backwards" in page.inner_text("#caveat")
    click(page, word(page, 0, "#keys"))
    assert listed(page) and "--bos" in page.inner_text("#caveat")


def test_a_new_link_lists_its_heads_from_the_best(phone_of):
    page = phone_of("show", THOMAS, "-m", BERT)
    tap(page, word(page, HE))
    tap(page, word(page, 0, "#keys"))
    page.locator("#ranked li").last.scroll_into_view_if_needed()
    tap(page, word(page, 1, "#keys"))
    first = page.locator("#ranked li").first
    assert first.inner_text().startswith("no. 1") and is_on_screen(first)


def test_unticking_one_of_two_heads_leaves_the_other(page_of):
    page = page_of("show", THOMAS, "-m", BERT, "-H", "0.1,1.3")
    page.check("#several")
    for name in ("0.1", "1.3", "1.3"):
        page.click(f"[data-map='{name}']")
    assert page.inner_text("#scope") == "layer 0, head 1"


def test_hebrew_runs_from_the_right(page_of):
    page = page_of("show", "שלום עולם גדול", "-m", "textbook")
    for row in ("#queries", "#keys"):
        first, second = (word(page, place, row).bounding_box()["x"] for place in (0, 1))
        assert first > second


def test_twelve_heads_fit_a_tablet_and_their_colours_print(real, page_of):
    page = page_of("show", THOMAS, "-m", real())
    page.set_viewport_size({"width": 768, "height": 1024})
    assert page.evaluate("heads.scrollWidth <= heads.clientWidth")
    assert page.evaluate("getComputedStyle(keys).printColorAdjust") == "exact"


def test_a_page_of_8_bits_shows_no_digit_that_it_lacks(page_of):
    text = " ".join([THOMAS] * 3)
    page = page_of("show", text, "-m", BERT, "--level", "token", fragment="#heads=1.3&word=8")
    assert page.evaluate("data.bits") == 16
    page.evaluate("data.bits = 8; showRow()")
    strongest = max(page.locator("#keys data").all_inner_texts())
    assert len(strongest) == len("0.12")
