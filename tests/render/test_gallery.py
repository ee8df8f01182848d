"""A batch folder's index.html, in a real browser."""

import pytest

from sdpa_cli.render.page import gallery
from tests.support import sdpa

LONG = "so on and " * 60 + "zebra crossing"
HEBREW = "שלום\u200f עולם zero\u200bwidth"
TEXTS = ["a red fox", "The Café", "It’s late", "the river bank", LONG, HEBREW, "ab\u202ecd"]


def record(text, line=1, columns=None, file="sample_texts/a.txt", **more):
    source = {"file": file, "line": line, "columns": columns or {}}
    return {"source": source, "text": text, "files": [f"{line}.json"]} | more


@pytest.fixture
def gallery_of(visit, tmp_path):
    def opened(records, fragment=""):
        pieces = gallery.page(records)
        (tmp_path / "index.html").write_bytes(b"".join(pieces))
        return visit(tmp_path / "index.html", fragment)

    return opened


def texts(page):
    return page.locator("figure .text").all_text_contents()


def found(page, search):
    page.fill("#search", search)
    return texts(page)


def test_search_finds_words_as_people_type_them(gallery_of):
    failed = record("broken", file="b.txt", error="It has too many tokens.")
    page = gallery_of([*map(record, TEXTS), failed])
    for search, expected in {
        "cafe": ["The Café"],
        "CAFE\u0301": ["The Café"],
        "it's": ["It’s late"],
        "bank river": ["the river bank"],
        '"river bank"': ["the river bank"],
        '"bank river"': [],
        "fox ": ["a red fox"],
        "zerowidth": [HEBREW],
        "tokens": ["broken"],
        "sample": [],
        "file:b.txt": ["broken"],
        "file:sample fox": ["a red fox"],
        ".* ( [": [],
    }.items():
        assert found(page, search) == expected, search


def test_a_match_is_marked_and_in_view_even_late_in_a_text(gallery_of):
    page = gallery_of([*map(record, TEXTS)])
    assert "zebra" not in page.inner_text("main")
    for search, marked in (("zebra", "zebra"), ("cafe", "Café")):
        assert len(found(page, search)) == 1
        assert page.locator("mark").all_inner_texts() == [marked]


def test_direction_marks_are_obeyed_but_an_override_is_shown(gallery_of):
    assert texts(gallery_of([*map(record, TEXTS[-2:])])) == [HEBREW, "ab‹U+202E›cd"]


def test_back_from_a_picture_and_its_focus_ring(visit, tmp_path):
    (tmp_path / "a.txt").write_text("a fox\na dog\n")
    sdpa("batch", "a.txt", "-m", "textbook", "--dpi", 30, "-o", "out", cwd=tmp_path)
    page = visit(tmp_path / "out" / "index.html", may_load=[(tmp_path / "out").as_uri()])
    assert found(page, "dog") == ["a dog"] and page.url.endswith("#search=dog")

    ring = "getComputedStyle(document.querySelector('figure')).outlineStyle"
    assert page.evaluate(ring) == "none"
    page.focus("figcaption a")
    page.keyboard.press("Shift+Tab")
    assert page.evaluate(ring) == "solid"
    page.keyboard.press("Enter")
    page.wait_for_url("**.png")
    page.go_back()
    assert page.input_value("#search") == "dog" and texts(page) == ["a dog"]


def test_errors_warnings_and_outdated_files_are_counted_and_named(gallery_of):
    page = gallery_of(
        [
            record("fine"),
            *[record("broken", error="Too long.")] * 2,
            record("cut", warnings=["It was truncated."]),
            record("old", files=[], outdated=["old.png"]),
        ]
    )
    assert page.inner_text("#kinds").split() == "all 5 errors 2 warnings 1 outdated 1".split()
    for kind, count, said in (
        ("errors", 2, "Error: Too long."),
        ("warnings", 1, "Warning: It was truncated."),
        ("outdated", 1, "Outdated, from an earlier run: png"),
    ):
        page.check(f"#{kind}")
        page.reload()
        assert len(texts(page)) == count and said in page.inner_text("main")
    assert page.locator("img").count() == 0 and not page.is_visible("#empty")
    assert found(page, "fine") == [] and "“All” has 1" in page.inner_text("#empty")
    assert found(page, "nowhere") == [] and "No text matches" in page.inner_text("#empty")


def answered(*rows):
    return [
        record(f"text {n}", n, {"id": str(n), "label": label}, answer=answer, summary=answer)
        for n, (answer, label) in enumerate(rows)
    ]


def test_wrong_answers_are_marked_and_an_error_is_not_one(gallery_of):
    records = answered(("good", "Good "), ("good", "bad"), ("bad", "bad"), ("bad", ""))
    page = gallery_of([*records, record("x", 9, {"id": "9", "label": "bad"}, error="No.")])
    assert page.inner_text("#kinds").split() == "all 5 wrong answers 1 errors 1".split()
    assert page.locator(".miss .verdict").all_inner_texts() == ["✗ wrong: label is bad"]
    page.check("#wrong")
    assert texts(page) == ["text 1"]


def test_labels_that_are_spelt_otherwise_can_be_searched(gallery_of):
    page = gallery_of(answered(("good", "1"), ("good", "0"), ("bad", "0")))
    assert not page.is_visible("#kinds") and found(page, "label") == []
    assert found(page, "label:0 answer:good") == ["text 1"]


def test_many_texts_come_a_page_at_a_time(gallery_of):
    page = gallery_of([record(f"text {n}.", n) for n in range(10_000)], "#2")
    assert texts(page) == [f"text {n}." for n in range(48, 96)]
    page.click("#next")
    page.reload()
    assert texts(page)[0] == "text 96."
    assert found(page, "text 9876.") == ["text 9876."]
    page.evaluate("location.hash = 'page=999&only=nonsense'")
    page.wait_for_selector("text=text 9999.")
    assert page.input_value("#search") == "" and page.is_disabled("#next")
