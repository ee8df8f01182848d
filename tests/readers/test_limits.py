"""What is too large is refused before it is held, and no input takes more than linear time."""

import gzip
import json
import os
import subprocess
import sys

import pytest

from tests.support import BERT, SDPA, Run, environment, refused, sdpa

resource = pytest.importorskip("resource")

BATCH = "batch", "--json", "-m", "textbook", "--jobs", 1
MEMORY, SECONDS = 300_000_000, 15
DEEP = "[" * 100_000


def capped(*arguments, code, close_input=False):
    """Run the command with too little memory and processor time to do the work first."""

    def restrict():
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        if close_input:
            os.close(0)

    done = subprocess.run(
        [*SDPA, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment(OPENBLAS_NUM_THREADS=1, TOKENIZERS_PARALLELISM="false"),
        preexec_fn=restrict,
    )
    run = Run(done.returncode, done.stdout, done.stderr.decode())
    assert run.code == code and "Traceback" not in run.err, run.err
    return run


def huge_line(path, before="", after="", filling=b"a"):
    """A small gzipped file with a line of 400 MB in it."""
    megabytes = gzip.compress(filling * (1_000_000 // len(filling))) * 400
    path.write_bytes(gzip.compress(before.encode()) + megabytes + gzip.compress(after.encode()))
    return path


@pytest.mark.parametrize(
    ("name", "before", "after", "said"),
    [
        ("a.gz", "one\n", "\ntwo\n", "1 MB"),
        ("a.csv.gz", "id,text\n1,one\n2,", "\n3,two\n", "16 MB"),
        ("a.jsonl.gz", '"one"\n"', '"\n"two"\n', "16 MB"),
    ],
)
def test_a_huge_line_fails_alone(name, before, after, said, tmp_path):
    run = capped(*BATCH, huge_line(tmp_path / name, before, after), code=1)
    assert [record.get("text") for record in run.records] == ["one", None, "two"]
    assert said in run.records[1]["error"]


@pytest.mark.parametrize(
    ("command", "name", "said"),
    [
        (["probe", "-m", "textbook"], "a.conllu.gz", "1 MB"),
        (["render"], "a.json.gz", "16.0 MB"),
        (["compute", "--q"], "a.csv.gz", "as .npy"),
        (["compute", "--q", "1", "--labels"], "a.gz", "one short label"),
    ],
)
def test_every_reader_refuses_a_huge_line(command, name, said, tmp_path):
    assert said in capped(*command, huge_line(tmp_path / name), code=2).err


def test_a_huge_result_is_not_read(tmp_path):
    opening = '{"schema": 1, "text": "'
    assert "gunzip" in capped("render", huge_line(tmp_path / "a.gz", opening), code=2).err
    (tmp_path / "a.json").write_text(opening, "utf-8")
    os.truncate(tmp_path / "a.json", 1_000_000_000)
    assert "900.0 MB" in capped("render", tmp_path / "a.json", code=2).err


def test_quotes_that_never_close_take_linear_time(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n" + 'a",b,"c\n' * 20_000, "utf-8")
    assert len(capped(*BATCH, tmp_path / "a.csv", code=1).records) == 20_000


def test_runs_of_stops_take_linear_time(tmp_path):
    runs = ["." * 60_000, "。" * 60_000, "." + ")" * 60_000, "。\n" * 30_000, "a\n" * 30_000]
    (tmp_path / "a.txt").write_text("".join(f"{run}\n\n" for run in runs) + "The end.", "utf-8")
    options = "--json", "-m", BERT, "--jobs", 1, "--split", "sentence"
    run = capped("batch", tmp_path / "a.txt", *options, code=1)
    assert len(run.records) == 6 and run.records[-1]["text"] == "The end."


@pytest.mark.parametrize(
    "content",
    [DEEP, '{"q": ' + DEEP, "a([" + "]" * 100_000, "[" + "1,\n" * 100_000 + "x", "a b\n" * 100_000],
    ids=["brackets", "object", "call", "list", "words"],
)
def test_nonsense_as_a_matrix(content, tmp_path):
    (tmp_path / "a.txt").write_text(content, "utf-8")
    capped("compute", "--q", tmp_path / "a.txt", code=2)


def test_deep_brackets(tmp_path):
    (tmp_path / "a.json").write_text(DEEP, "utf-8")
    assert "too deeply" in capped("render", tmp_path / "a.json", code=2).err
    for opening in ('["a", ', "['a', "):
        capped("compute", "--q", "1; 2", "--labels", opening + DEEP, code=2)
    (tmp_path / "a.jsonl").write_text(f'{DEEP}\n{{"text": "fine"}}\n', "utf-8")
    records = capped(*BATCH, tmp_path / "a.jsonl", code=1).records
    assert [record.get("text") for record in records] == [None, "fine"]


def test_an_output_too_large_is_refused_first(tmp_path):
    (tmp_path / "v.json").write_text(json.dumps([1] * 100_000))
    run = capped("compute", "--q", "1;" * 1000, "--k", 1, "--v", tmp_path / "v.json", code=2)
    assert "fewer columns in V" in run.err


@pytest.mark.parametrize(
    "command",
    [
        BATCH,
        ["show", "-m", "textbook"],
        ["render"],
    ],
    ids=lambda command: command[0],
)
def test_closed_standard_input(command):
    assert "error:" in capped(*command, "-", code=2, close_input=True).err


def test_splitting_is_advised_only_where_it_helps():
    one, several = "Dr. Fox ran and " * 200, "The fox jumped. " * 200
    assert "--split sentence" in refused("show", several, "-m", BERT)
    assert "--split" not in refused("show", "a", "--pair", several, "-m", BERT)
    options = "batch", "-", "--json", "-m", BERT, "--jobs", 1
    run = sdpa(*options, "--split", "sentence", stdin=f"{one}\n\n{one * 400}\n\nFine.", code=1)
    assert "--truncate" in run.err and "1 MB" in run.err and "--split" not in run.err
    assert run.records[-1]["text"] == "Fine."
    assert "--split sentence" in sdpa(*options, stdin=several * 400, code=1).err
