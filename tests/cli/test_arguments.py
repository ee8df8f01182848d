"""Command lines that are easy to get wrong, and streams that are closed."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest

from sdpa_cli.cli.app import expand_patterns
from tests.support import BERT, FOX, GPT2, SDPA, THOMAS, TINY, environment, lacking, refused, sdpa

LINKS = f"text,from,to\n{FOX},a,fox\n"


def shell(line, cwd):
    if not shutil.which("bash"):
        lacking("bash isn't installed")
    script = f'sdpa() {{ {shlex.join(SDPA)} "$@"; }}; {line}'
    return subprocess.run(
        ["bash", "-c", script], cwd=cwd, env=environment(), capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("p.csv", LINKS, "probe p.csv -m textbook -o p.csv"),
        ("p.csv", LINKS, "probe - -m textbook -o ./p.csv < p.csv"),
        ("p.csv", LINKS, "heads . -m textbook -o p.csv"),
        ("q.json", "[[1, 2]]", "compute --q '1 0' --k q.json -o q.json"),
        ("a.txt", FOX, "show -m textbook -o a.txt < a.txt"),
        ("a.json", "{}", "render a.json -o a.json"),
    ],
)
def test_an_input_is_never_the_output(name, content, command, tmp_path):
    (tmp_path / name).write_text(content)
    done = shell(f"sdpa {command}", tmp_path)
    assert done.returncode == 2 and "is also an input" in done.stderr
    assert (tmp_path / name).read_text() == content


def test_a_path_with_a_space_may_follow_its_flag(tmp_path):
    shutil.copytree(BERT, tmp_path / "my model")
    (tmp_path / "a.txt").write_text(FOX)
    sdpa("show", FOX, "-mmy model", "-omy file.json", cwd=tmp_path)
    assert '"model": "my model"' in (tmp_path / "my file.json").read_text()
    sdpa("batch", "a.txt", "-m", "textbook", "-omy out", "-f", "json", cwd=tmp_path)
    assert (tmp_path / "my out" / "manifest.jsonl").exists()
    for text in ("-omg so good", "-my word"):
        assert sdpa("show", text, "-m", "textbook", "--json").json["text"] == text


@pytest.mark.parametrize(
    ("arguments", "message", "text"),
    [
        (["a fox", "the dog"], "--pair", "a fox the dog"),
        (["a", "-m", GPT2], f"only the last counts: {BERT}", "a"),
        (["a", "--layer=0", "-l", "1"], "-l 0,2", "a"),
        (['[{"role": "user"}]'], "list of messages", '[{"role": "user"}]'),
    ],
)
def test_a_likely_mistake_runs_as_typed_with_a_warning(arguments, message, text):
    run = sdpa("show", *arguments, "-m", BERT, "--json")
    assert message in run.err and (run.json["text"], run.json["model"]) == (text, BERT)
    assert sdpa("show", "a", "quick fox", "-m", BERT, "-m", BERT, "--json").err == ""


def test_patterns_are_expanded_for_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.txt", "a.txt", "[c].md", "c.md"):
        (tmp_path / name).touch()
    given = ["batch", "*.txt", "[c].md", "*.csv", "-o", "out"]
    assert expand_patterns(given) == ["batch", "a.txt", "b.txt", "[c].md", "*.csv", "-o", "out"]


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("show <&-", 2, "empty"),
        ("batch - --json <&-", 2, "empty"),
        ("show a --json >&-", 2, "it is closed"),
        ("--help >&-", 2, "it is closed"),
        ("show a -o a.json <&- >&- 2>&- && cat a.json >&2", 0, '"text": "a"'),
        ("show a --json 2>&- > a.json && cat a.json >&2", 0, '"text": "a"'),
        ("show '' 2>&-", 2, ""),
    ],
)
def test_closed_streams(command, code, message, tmp_path):
    done = shell(f"export SDPA_MODEL=textbook; sdpa {command}", tmp_path)
    assert (done.returncode, done.stdout) == (code, "") and message in done.stderr


def test_a_huge_vector_heatmap_is_refused_and_a_png_is_not():
    huge = "a " * 1500, "-m", "textbook"
    assert "Use -f png" in refused("show", *huge, "-f", "svg")
    assert "Use -f png" in refused("explain", *huge, "-f", "pdf")
    assert sdpa("show", *huge, "-f", "png", "--dpi", 30).raw


def test_focusing_on_a_special_token_suggests_special_keep():
    assert "--special keep" in refused("show", FOX, "-m", BERT, "--focus", "[CLS]")
    assert "--special keep" not in refused("show", FOX, "-m", BERT, "--focus", "cat")


@pytest.mark.parametrize("command", [["explain", FOX], ["find", FOX, "--from", "fox"], ["heads"]])
def test_every_terminal_screen_obeys_the_title(command):
    usual = sdpa(*command, "-m", BERT).out.splitlines()[0]
    assert sdpa(*command, "-m", BERT, "--title", "Mine").out.splitlines()[0] == "Mine"
    assert usual not in sdpa(*command, "-m", BERT, "--title", "").out


def test_find_names_the_sliding_window_as_the_cause():
    far = "find", THOMAS, "-m", TINY / "mistral"
    assert "window" in refused(*far, "--from", "slept", "--to", "thought")
    assert "swap" in refused(*far, "--from", "thought", "--to", "slept")


def test_the_figure_of_find_says_that_there_is_a_start_token():
    find = "find", FOX, "-m", GPT2, "--from", "fox", "-f", "svg"
    assert "with a start token" in sdpa(*find, "--to", "a").out
    assert "with a start token" not in sdpa(*find, "--to", "quick").out


def test_the_command_that_find_prints_runs_the_same_text(tmp_path):
    text = "it's\ta \\n\nquick\u200f fox"
    find = "find", text, "-m", GPT2, "--from", "fox", "--to", "quick"
    show, why = (line for line in sdpa(*find).out.splitlines() if line.startswith("  sdpa "))
    done = shell(f"{show} --json > a.json && {why} --json > why.json", tmp_path)
    assert done.returncode == 0, done.stderr
    shown, best = (
        sdpa("render", tmp_path / "a.json", "--json"),
        sdpa(*find, "--json").json["rows"][0],
    )
    assert shown.json["text"] == text
    np.testing.assert_allclose(shown.weights[0, best["key_index"]], best["weight"], atol=2e-6)
    weight = sdpa("render", tmp_path / "why.json", "--json").json["probability"]
    assert weight == pytest.approx(best["weight"], abs=2e-6)
    long = sdpa("find", "a fox " * 50, "-m", "textbook", "--from", "@1").out
    assert long.splitlines()[-1].split()[:3] == ["sdpa", "show", "THE_SAME_TEXT"]
