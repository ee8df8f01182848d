import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support import (
    BERT,
    FOX,
    GPT2,
    HOSTILE,
    POSIX_ONLY,
    SDPA,
    THOMAS,
    TINY,
    environment,
    refused,
    sdpa,
    start,
)

REFERENCE = np.load(TINY / "bert" / "reference.npz")["self"]  # of THOMAS with a pair


def show(*options, text=THOMAS, **how):
    return sdpa("show", text, "-m", BERT, "--json", *options, **how)


def test_json_record():
    record = show(text=FOX).json
    (shown,) = record.pop("maps")
    spans = [[0, 1], [2, 7], [8, 13], [14, 17]]
    assert record == {
        "schema": 1, "kind": "show", "model": BERT, "revision": None, "text": FOX,
        "view": "weights", "level": "word", "special": "column",
        "attention": "self", "causal": False, "sink": False, "focus": None,
        "rows_of": None, "places": None, "query_tokens": [1, 1, 1, 1],
        "queries": FOX.split(), "keys": [*FOX.split(), "[special]"],
        "query_spans": spans, "key_spans": [*spans, None],
        "query_parts": ["text"] * 4, "key_parts": ["text"] * 4 + ["special"], "warnings": [],
    }  # fmt: skip
    assert (shown["layers"], shown["heads"]) == ([0, 1], [0, 1, 2, 3])
    assert all(round(weight, 6) == weight for row in shown["weights"] for weight in row)


def test_words_sum_as_keys_and_average_as_queries():
    words = [[1], [2], [3], [4, 5], [6], [7, 8], [9], [10], [11], [12], [13], [15], [16], [17]]
    mean = REFERENCE[1, [0, 2]].mean(axis=0)
    expected = np.array(
        [[mean[row][:, key].sum() / len(row) for key in [*words, [0, 14, 18]]] for row in words]
    )
    options = "--pair", "Who slept?", "-l", "-1", "-H", "0,2"
    run = show(*options)
    np.testing.assert_allclose(run.weights, expected, atol=1e-5)
    assert run.json["query_parts"] == ["text"] * 11 + ["pair"] * 3
    rescaled = expected[:, :-1] / expected[:, :-1].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(show(*options, "--special", "drop").weights, rescaled, atol=1e-5)


def test_a_pair_is_marked():
    table = sdpa("show", "Who slept?", "--pair", "Thomas slept.", "-m", BERT).out
    assert 'starts at "Thomas"' in table


def test_each():
    maps = show("--each", "head", "-H", "1-2").json["maps"]
    assert [(m["layers"], m["heads"]) for m in maps] == [([n], [h]) for n in (0, 1) for h in (1, 2)]
    layers = [m["weights"] for m in show("--each", "layer").json["maps"]]
    np.testing.assert_allclose(np.mean(layers, axis=0), show().weights, atol=2e-6)


def test_links_are_the_strongest_other_words():
    run = show("--top", 2)
    others = run.weights[:, :-1] - np.eye(11)
    expected = [(i, j) for i, row in enumerate(others) for j in np.argsort(-row)[:2]]
    assert [
        (link["query_index"], link["key_index"]) for link in run.json["maps"][0]["links"]
    ] == expected


def test_a_negligible_weight_is_not_named_as_the_strongest(tmp_path):
    weights = [[0.001, 0.001, 0.998], [0.4, 0.1, 0.5], [0.1, 0.1, 0.8]]
    np.save(tmp_path / "a.npy", weights)
    screen = sdpa("render", tmp_path / "a.npy", "--labels", "red fox [SEP]").out
    rows = {line.split()[0]: line for line in screen.splitlines() if "0." in line}
    assert rows["fox"].endswith("red 0.400") and rows["red"].rstrip().endswith("0.998")


def test_a_head_that_attends_only_to_a_sink_is_drawn_pale(tmp_path):
    np.save(tmp_path / "a.npy", [[0.001, 0.002, 0.997]] * 3)
    screen = sdpa("render", tmp_path / "a.npy", "--labels", "red fox [SEP]", FORCE_COLOR=1).out
    assert " 0.05" in screen  # the end of the colour bar


def test_find_says_when_no_head_makes_the_link():
    record = sdpa("find", FOX, "--from", "fox", "--to", "a", "-m", BERT, "--json").json
    assert record["rows"][0]["weight"] > 0.1
    assert "No head" not in sdpa("render", "-", stdin=json.dumps(record)).out
    record["rows"] = [row | {"weight": 0.004} for row in record["rows"]]
    record["scores"] = np.full((2, 4), 0.004).tolist()
    screen = sdpa("render", "-", stdin=json.dumps(record)).prose
    assert "No head makes a strong link: the largest weight is 0.004." in screen


@pytest.mark.parametrize(("word", "row"), [("SAW", 2), ("dog#2", 4), ("@1", 1)])
def test_focus(word, row):
    text = "the dog saw the dog"
    run = show("--focus", word, "--top", 9, text=text)
    np.testing.assert_array_equal(run.weights, show(text=text).weights[[row]])
    assert {link["key_index"] for link in run.json["maps"][0]["links"]} == set(range(5)) - {row}


def test_the_ways_to_give_a_text():
    expected = show(text=FOX).out
    assert sdpa("show", *FOX.split(), "--json", SDPA_MODEL=BERT).out == expected
    assert show(text="-", stdin=FOX + "\n").out == expected
    assert (
        sdpa("show", "-f", "json", "-m", BERT, stdin=f"{FOX}\r\n".encode("utf-16")).out == expected
    )
    for text in ("-5 degrees outside", "- hello", "-l is an option"):
        assert show(text=text).json["text"] == text


def test_truncate_cuts_at_a_word():
    run = show("--truncate", text="appointment " * 40)
    assert run.json["queries"] == ["appointment"] * 32 and "truncated" in run.err
    assert run.json["warnings"]
    paired = show(
        "--truncate",
        "--pair",
        "dog " * 90,
        "--level",
        "token",
        "--special",
        "keep",
        text="fox " * 70,
    )
    assert 64 <= len(paired.json["keys"]) <= 66 and paired.json["keys"].count("fox") > 25


def test_unknown_tokens_get_a_warning():
    assert 'lacks "🙂"' in show(text="a 🙂").json["warnings"][0]
    assert show(text="a [UNK]").json["warnings"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "empty"),
        (["  \n"], "empty"),
        (["\u200b"], "no tokens"),
        pytest.param([b"caf\xe9"], "UTF-8", marks=POSIX_ONLY),
        (["a\x1b[31mb"], "U+001B"),
        ([FOX, "--pair", "\x07"], "--pair has a control character"),
        (["dog " * 70], "72 tokens"),
        (["a" + "b" * 90, "--truncate"], "first word"),
        ([FOX, "-l", 2], "0 to 1"),
        ([FOX, "-H", "-5"], "0 to 3"),
        ([FOX, "-l", "1-0"], "backwards"),
        ([FOX, "-l", "last"], "4-7"),
        (["the dog saw the dog", "--focus", "dog"], "dog#1 (@1), dog#2 (@4)"),
        ([FOX, "--focus", HOSTILE], HOSTILE),
        ([FOX, "--focus", "@4"], "@0 to @3"),
        ([FOX, "-f", "gif"], "table, json"),
        ([FOX, "-o", "a.gif"], ".png"),
        ([FOX, "--json", "-o", "a.png"], "suffix"),
        ([FOX, "--json", "-f", "csv"], "Use one"),
        ([FOX, "--cmap", "virdis"], "viridis"),
        ([FOX, "--vmax", 0], "above 0"),
        ([FOX, "--revision", "main"], "is a folder"),
    ],
)
def test_bad_input(arguments, message, tmp_path):
    assert message in refused("show", *arguments, "-m", BERT, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"ok \xff\xfe\xfa", "UTF-8"),
        (b"%PDF-1.7", "PDF"),
        (b"a " * 600_000, "1 MB"),
    ],
    ids=["nothing", "undecodable", "pdf", "huge"],
)
def test_bad_standard_input(content, message):
    assert message in refused("show", "-m", BERT, stdin=content)


def test_too_many_numbers():
    assert "--focus" in refused("show", "a " * 4000, "-m", "textbook", "-f", "csv")


@pytest.mark.parametrize("output", ["no/such/a.png", ".", "file/a.png"])
def test_the_output_is_checked_before_the_model(output, tmp_path):
    (tmp_path / "file").touch()
    assert output in refused("show", FOX, "-m", "./no/model", "-o", output, cwd=tmp_path)


def test_a_failed_run_keeps_the_old_file(tmp_path):
    (tmp_path / "a.json").write_text("old")
    refused("show", FOX, "-m", BERT, "-l", 9, "-o", tmp_path / "a.json")
    assert {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()} == {"a.json": "old"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
def test_a_full_disk():
    assert "no space" in refused("show", FOX, "-m", BERT, "--json", "-o", "/dev/full")


def test_every_format_says_that_textbook_is_untrained():
    for name in ("table", "json", "csv", "svg", "html"):
        assert "untrained" in sdpa("show", FOX, "-m", "textbook", "-f", name).out
    assert sdpa("show", FOX, "-m", "textbook", "--json").json["keys"] == FOX.split()


def test_a_legacy_code_page():
    assert show(text="你好", PYTHONIOENCODING="cp1252").json["queries"] == ["你", "好"]


@POSIX_ONLY
def test_interrupt():
    process = start("batch", "-", "--json", "-m", BERT)
    process.stdin.write(b"a fox\n")
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["text"] == "a fox"
    process.send_signal(signal.SIGINT)
    assert (process.wait(), process.stderr.read()) == (130, b"")


def imports(*arguments):
    command = [sys.executable, "-X", "importtime", *SDPA[1:], *arguments]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", env=environment(), check=True
    )
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_help_imports_no_numpy():
    assert {"typer", "numpy"} & imports("--help") == {"typer"}
    assert "numpy" not in imports("show", "--help")


def test_a_cached_show_imports_nothing_heavy(real):
    heavy = {"numpy", "matplotlib", "textual", "huggingface_hub", "pydantic", "jinja2", "torch"}
    heavy |= {"threadpoolctl", "concurrent"}
    assert heavy & imports("show", FOX, "-m", real()) == {"numpy"}


def test_version_and_completion():
    assert sdpa("--version").out.startswith("sdpa 0.")
    asked = {"_SDPA_COMPLETE": "complete_bash", "COMP_WORDS": "sdpa show -m mo", "COMP_CWORD": 3}
    assert sdpa(**asked).out.split() == ["modernbert"]


def test_a_token_that_continues_a_korean_word_is_marked():
    assert "·한" in sdpa("show", "대한", "-m", GPT2, "--level", "token").out
