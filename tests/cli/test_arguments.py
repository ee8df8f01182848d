"""Command lines that are easy to get wrong, and streams that are closed."""

import shlex
import shutil
import subprocess

import pytest

from tests.support import BERT, FOX, GPT2, SDPA, environment, lacking, sdpa

LINKS = f"text,from,to\n{FOX},a,fox\n"


def shell(line, cwd):
    if not shutil.which("bash"):
        lacking("bash isn't installed")
    script = f'sdpa() {{ {shlex.join(SDPA)} "$@"; }}; {line}'
    return subprocess.run(
        ["bash", "-c", script], cwd=cwd, env=environment(), capture_output=True, encoding="utf-8"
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
    (tmp_path / name).write_text(content, "utf-8")
    done = shell(f"sdpa {command}", tmp_path)
    assert done.returncode == 2 and "is also an input" in done.stderr
    assert (tmp_path / name).read_text("utf-8") == content


def test_a_path_with_a_space_may_follow_its_flag(tmp_path):
    shutil.copytree(BERT, tmp_path / "my model")
    (tmp_path / "a.txt").write_text(FOX, "utf-8")
    sdpa("show", FOX, "-mmy model", "-omy file.json", cwd=tmp_path)
    assert '"model": "my model"' in (tmp_path / "my file.json").read_text("utf-8")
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
    assert sdpa("show", "a", "quick fox", "-m", BERT, "--json").err == ""
