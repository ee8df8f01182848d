"""What the answers say where a bare number would mislead."""

from tests.support import FOX, GPT2, ROOT, T5, refused, sdpa


def test_rounding_is_no_finding(folder):
    """A classifier reads its first token, so no word's links count in its last layer."""
    said = sdpa("why", FOX, "-m", folder("bert/classes"), "--by", "link", "-l", "-1").prose
    assert "No link between words makes a difference" in said
    assert "matters most:" not in said
    assert "▇" not in said


def test_a_trailing_space_is_pointed_out():
    assert "ends in a space" in sdpa("predict", f"{FOX} ", "-m", GPT2).err
    assert sdpa("predict", FOX, "-m", GPT2).err == ""


def test_every_next_token_can_be_seen():
    table = sdpa("predict", FOX, "-m", GPT2, "--top", "1000").out
    assert all(len(line.strip(" ▇").split()) == 2 for line in table.splitlines() if "%" in line)
    assert "only some bytes of a character" in " ".join(table.split())
    rows = sdpa("predict", FOX, "-m", T5, "--top", "1000", "--json").json["rows"]
    assert " " in [row["answer"] for row in rows]


def test_render_says_what_to_do_with_a_table_that_it_cannot_draw():
    assert "its own command again" in refused("render", ROOT / "tests/released/1/heads.json")


def test_what_cannot_be_deleted_is_not_passed_over(model):
    why = model("bert/mask").why("the quick [MASK] slept")
    (mask,) = (row for row in why.rows if row.label == "[MASK]" or row.effect is None)
    said = " ".join(repr(why).split())
    assert "Of the words that can be deleted" in said
    assert f'needs "{mask.label}" (attention {mask.attention:.3f})' in said


def test_a_narrow_screen_gets_every_column_unbroken(folder):
    screen = sdpa("why", FOX, "-m", folder("bert/classes"), COLUMNS=32).out.splitlines()
    headings = [line.split() for line in screen if line.split()[:1] == ["word"]]
    assert ["word", "attention"] in headings
    assert headings[0][:2] == ["word", "effect"]
