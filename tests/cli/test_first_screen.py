"""What `show` prints under its table, and which words are never called a strongest link."""

import re
import shlex

import pytest

from tests.support import BERT, FOX, GPT2, THOMAS, refused, sdpa


def sharp_links(run):
    return re.findall(r"(\S+) +→ (\S+) +(\d\.\d\d) +in layer (\d+), head (\d+)", run.out)


def test_the_sharpest_links_are_those_of_transformers(real):
    assert sharp_links(sdpa("show", FOX, "-m", real()))[0] == ("a", "fox", "0.88", "3", "1")
    links = sharp_links(sdpa("show", THOMAS, "-m", real()))
    assert len(links) == 3 and links[1] == ("he", "Thomas", "0.65", "1", "3")


def test_a_head_in_which_every_word_attends_to_one_word_is_skipped(real):
    """Head 5.11 gives red → tree .516, and "tree" is every other word's strongest link too."""
    run = sdpa("show", "the red car hit a tall tree", "-m", real(), "-H", "5.11,2.8")
    assert ("a", "tree", "0.48", "2", "8") in sharp_links(run)
    assert not [link for link in sharp_links(run) if link[:2] == ("red", "tree")]


@pytest.mark.parametrize("options", [["--pair", "it ran far away"], ["--special", "drop"]])
def test_the_suggested_command_shows_the_first_link(options, real):
    run = sdpa("show", FOX, "-m", real(), *options)
    query, key, weight, _, _ = sharp_links(run)[0]
    record = sdpa(*shlex.split(run.out.splitlines()[-1])[1:], "--json").json
    row = record["maps"][0]["weights"][record["queries"].index(query)]
    assert f"{row[record['keys'].index(key)]:.2f}" == weight


@pytest.mark.parametrize(
    "options", [["-l", 3, "-H", 1], ["--each", "layer"], ["--view", "rollout"]]
)
def test_only_a_mean_of_weights_lists_sharp_links(options, real):
    assert "Single heads" not in sdpa("show", FOX, "-m", real(), *options).out


@pytest.mark.parametrize("style", ["heatmap", "links"])
def test_a_decoders_first_word_is_never_listed_as_the_strongest_link(style):
    show = "show", "alpha beta gamma delta", "-m", GPT2, "--style", style, "--top", 3
    run = sdpa(*show)
    assert re.search(r"beta +\d?\.\d", run.out.replace("\n beta", ""))
    assert not re.search(r"\S +alpha +\d?\.\d", run.out)
    assert (run.prose + run.err).count("With no start token") == 1
    links = sdpa(*show, "--json").json["maps"][0]["links"]
    assert [link["query"] for link in links if link["key"] == "alpha"] == ["beta", "gamma", "delta"]


def test_a_pair_is_set_apart_by_a_gap():
    run = sdpa("show", "who wrote it", "--pair", "he wrote", "-m", BERT)
    assert re.search(r"\n +it .*\n\n +he ", run.out) and not set("¹²") & set(run.out)
    assert 'The second text (--pair) starts at "he".' in run.prose


def test_find_suggests_no_head_that_only_attends_to_a_neighbour(real):
    record = sdpa("find", "Thomas knew he was late", "--from", "he", "-m", real(), "--json").json
    assert record["rows"][0]["neighbour"]
    best = next(row for row in record["rows"] if not row["neighbour"])
    assert f"-l {best['layer']} -H {best['head']} " in record["command"]


def test_a_text_with_no_command_is_pointed_to_show():
    assert f'sdpa show "{FOX}"' in refused(FOX)


@pytest.mark.parametrize("options", [["-H", 0], ["--all-heads"]])
def test_explain_warns_of_a_decoders_first_word(options):
    explain = "explain", FOX, "-m", GPT2, "-l", 0, *options
    assert "may be no link" in sdpa(*explain).prose
    assert "may be no link" not in sdpa(*explain, "--bos").prose
