"""Using the interactive page with a mouse, a touch screen and the keyboard."""

import numpy as np

from tests.browsing import click, is_on_screen, numbers, point, ready, tap, word
from tests.support import BERT, GPT2, T5, THOMAS, sdpa

SHOW = "show", THOMAS, "-m", BERT
HE = 8


def current_query(page):
    return page.inner_text("#readout b")


def boxes(page):
    return page.evaluate(
        """[...document.querySelectorAll(".sentence > *, #heatmap, #thumbnails")]
        .map((it) => JSON.stringify([...it.getClientRects()]))"""
    )


def test_a_click_pins_a_word_and_pointing_only_previews(page_of):
    page = page_of(*SHOW)
    click(page, word(page, HE))
    point(page, word(page, 1))
    assert current_query(page) == "thought" and page.evaluate("location.hash") == "#word=8"
    point(page, page.locator("#heatmap"))
    assert current_query(page) != "he"
    click(page, page.locator("[data-map='1.2']"))
    assert current_query(page) == "he" and page.inner_text("#scope") == "layer 1, head 2"

    word(page, HE).focus()
    for key in ("ArrowRight", "Enter", "ArrowRight"):
        page.keyboard.press(key)
    assert current_query(page) == "in"
    focused, chosen = (
        word(page, n).evaluate("it => getComputedStyle(it).outlineStyle") for n in (10, 9)
    )
    assert (focused, chosen) == ("dashed", "none")
    assert word(page, 9).evaluate("it => getComputedStyle(it).boxShadow") != "none"
    page.keyboard.press("Tab")
    assert current_query(page) == "slept"
    page.keyboard.press("Escape")
    assert page.inner_text("#readout") == "" and page.evaluate("location.hash") == "#heads=1.2"


def test_nothing_moves_under_the_pointer(page_of):
    for options in ([THOMAS], [f"{THOMAS}. So he did. " * 2, "--level", "sentence"]):
        page = page_of("show", *options, "-m", GPT2)
        before = boxes(page)
        point(page, word(page, 1))
        assert np.isnan(numbers(page)[-1]) and boxes(page) == before


def test_nothing_moves_under_a_finger(phone_of):
    page = phone_of(*SHOW)
    before = boxes(page)
    tap(page, word(page, HE))
    assert current_query(page) == "he" and boxes(page) == before


def test_the_number_under_the_map_follows_the_head(page_of):
    page = page_of(*SHOW)
    point(page, page.locator("#heatmap"))
    click(page, page.locator("[data-map='1.2']"))
    source, _, target, weight = page.inner_text("#cell").split()
    record = sdpa(*SHOW, "-l", 1, "-H", 2, "--json").json
    row = record["maps"][0]["weights"][record["queries"].index(source)]
    assert abs(float(weight) - row[record["keys"].index(target[:-1])]) < 0.00052


def test_thirty_layers_and_the_result_share_the_screen(page_of, phone_of, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).dirichlet(np.ones(6), (30, 9, 6)))
    for opened, press in ((page_of, click), (phone_of, tap)):
        page = opened("render", tmp_path / "a.npy", "--each", "head")
        press(page, word(page, 2))
        last = page.locator("[data-map='29.8']")
        last.scroll_into_view_if_needed()
        press(page, last)
        assert page.inner_text("#scope") == "layer 29, head 8"
        assert is_on_screen(last) and is_on_screen(page.locator("#readout"))
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.reload()
        assert is_on_screen(ready(page).locator("[data-map='29.8']"))


def test_the_chosen_word_survives_a_menu_change_and_a_reload(page_of):
    page = page_of(*SHOW, "--focus", "he")
    for menu, value in (("#level", "token"), ("#special", "keep"), ("#level", "word")):
        page.select_option(menu, value)
        assert current_query(page).startswith("he")
        page.reload()
        assert current_query(ready(page)).startswith("he")
    click(page, page.locator("#clear"))
    page.reload()
    assert ready(page).inner_text("#readout") == ""


def test_a_long_text_scrolls_to_the_chosen_word(page_of):
    text = "the girl saw a dog " * 80
    page = page_of("show", text, "-m", "textbook", "-H", 0, fragment="#word=301")
    assert current_query(page) == word(page, 301).inner_text() == "girl#61"
    assert is_on_screen(word(page, 301)) and is_on_screen(word(page, 301, "#keys"))
    page.focus("#clear")
    for key in ("Tab", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    assert current_query(page) == "dog#60"
    page.keyboard.press("End")
    assert current_query(page) == "dog#80" and is_on_screen(word(page, 399))
    page.keyboard.press("Tab")
    assert page.locator("#queries :focus").count() == 0


def test_each_text_of_a_pair_has_its_heading(page_of):
    page = page_of("show", "the fox slept " * 14, "--pair", "so he thought", "-m", BERT)
    assert page.inner_text("h1").endswith(" / so he thought")
    assert page.locator("#queries .heading").all_inner_texts() == ["first text", "second text"]
    first, last, second = (word(page, n).bounding_box() for n in (0, 41, 42))
    assert second["x"] == first["x"] and second["y"] > last["y"] + last["height"]
    assert "[special] sums the tokens" in page.inner_text("#notes")


def test_a_translation_names_its_two_rows(page_of):
    page = page_of("show", THOMAS, "-m", T5, "--target", "so he slept")
    assert "being produced" in page.inner_text("#from") and "source" in page.inner_text("#to")


def test_an_attention_sink_is_skipped_and_explained_once(page_of, tmp_path):
    show = "show", THOMAS, "-m", GPT2
    sdpa(*show, "-o", tmp_path / "a.json")
    for options in (show, ("render", tmp_path / "a.json")):
        page = page_of(*options, fragment="#word=2")
        assert numbers(page)[0] > 0.05
        assert "thought" in page.inner_text("#readout")
        assert "Thomas" not in page.inner_text("#readout")
        assert page.locator("#arcs path.current").count() == 2  # to "thought", and to itself
        assert page.inner_text("body").count("first word") == 1


def test_controls_without_an_effect_are_hidden(page_of):
    page = page_of("show", THOMAS, "-m", GPT2, "--view", "rollout")
    assert page.is_visible("#level") and not page.is_visible("#special")
    assert (
        page.locator("#keys button, #thumbnails button:not([data-map]), #all:visible").count() == 0
    )
    page = page_of("show", "A fox. He slept.", "-m", BERT, "--level", "sentence")
    assert page.locator("#special option").all_inner_texts() == ["one column", "off"]
    assert not page.is_visible("#level") and page.is_disabled("#all")
    for control in ("#several", "[data-map='0.1']", "#all"):
        click(page, page.locator(control))
    assert page.inner_text("#scope").startswith("mean of all")
