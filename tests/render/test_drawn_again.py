"""`render` says of a saved answer what its own command said."""

import re

import pytest

from tests.support import BERT, FOX, GPT2, LLAMA, refused, sdpa


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["explain", FOX, "-m", BERT], "the steps of `explain`"),
        (["explain", FOX, "-m", BERT, "--all-heads"], "the steps of `explain`"),
        (["compute", "--q", "1 0; 0 1"], "or `compute`"),
        (["models", BERT], "`sdpa models`"),
        (["models"], "`sdpa models`"),
    ],
)
def test_a_whole_record_that_is_not_drawn_is_not_called_damaged(command, cause):
    assert cause in refused("render", "-", stdin=sdpa(*command, "--json").raw)


def test_units_are_numbered_through_the_whole_prompt():
    chat = "-m", LLAMA, "--system", "Be brief. Be kind."
    asked = "why", "Dogs sleep. Cats run.", *chat, "--by", "sentence"
    drawn = sdpa("render", "-", stdin=sdpa(*asked, "--json").raw).out
    for table in (sdpa(*asked).out, drawn):
        numbered = set(re.findall(r"@(\d) (Be brief|Be kind|Dogs|Cats)", table))
        assert numbered == {("0", "Be brief"), ("1", "Be kind"), ("2", "Dogs"), ("3", "Cats")}


def test_top_lists_more_heads_of_a_saved_difference():
    asked = "diff", "so she slept", "so he slept", "-m", GPT2
    saved = sdpa(*asked, "--json").raw
    for table in (sdpa(*asked, "--top", 7).out, sdpa("render", "-", "--top", 7, stdin=saved).out):
        _, heads = table.split("The heads that moved most")
        assert len(re.findall(r"^ *\d\.\d ", heads, re.MULTILINE)) == 7
