"""`batch` to standard output, and its workers."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.api.bulk import Request, prepare
from sdpa_cli.batch.summary import Grader
from sdpa_cli.batch.workers import Job, Workers, compute
from sdpa_cli.cores import workers
from sdpa_cli.readers.paths import File
from sdpa_cli.readers.texts import InputText
from sdpa_cli.types import Source
from tests.support import BERT, FOX, THOMAS, TINY, refused, sdpa, start

TEXTS = ["hi", THOMAS, FOX, "a slow brown dog", "so", *(f"{n} dogs saw {n * n}" for n in range(40))]


@pytest.mark.parametrize(
    ("name", "view"),
    [
        ("bert", "rollout"),
        ("bert", "contribution"),
        ("mpnet", "weights"),
        ("modernbert", "weights"),
        ("gpt2", "rollout"),
        ("mistral", "contribution"),
        ("t5", "weights"),
    ],
)
def test_each_result_equals_its_single_run(name, view):
    records = sdpa(
        "batch", "-", "--json", "-m", TINY / name, "--view", view, stdin="\n".join(TEXTS)
    ).records
    assert [record["source"] for record in records] == [
        {"file": "-", "line": n + 1} for n in range(len(TEXTS))
    ]
    model = sdpa_cli.load(TINY / name)
    for text, record in zip(TEXTS, records, strict=True):
        single = model.attention(text, view=view).weights
        np.testing.assert_allclose(record["maps"][0]["weights"], single, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["t5", "bart"])
@pytest.mark.parametrize("output", [{"target": "so he slept"}, {"generate": 4}])
@pytest.mark.parametrize("kind", ["cross", "decoder"])
def test_packed_encoder_decoders_equal_their_single_runs(name, output, kind):
    model, options = sdpa_cli.load(TINY / name), output | {"attention": kind, "special": "keep"}
    packed = prepare(model, "show", ["npz"], options).answers(
        [Request(t, Source("-", 1)) for t in TEXTS]
    )
    sound = [pair for pair in zip(TEXTS, packed, strict=True) if hasattr(pair[1], "weights")]
    assert len(sound) > len(TEXTS) / 2
    for text, result in sound:
        single = model.attention(text, **options).weights
        np.testing.assert_allclose(result.weights, single, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("jobs", "how"), [(1, {}), (500, {}), (2, {"SDPA_START_METHOD": "spawn"})])
def test_any_number_of_jobs_keeps_the_order(jobs, how):
    run = sdpa("batch", "-", "--json", "-m", BERT, "--jobs", jobs, stdin="\n".join(TEXTS), **how)
    assert [record["text"] for record in run.records] == TEXTS


@pytest.mark.parametrize(
    ("platform", "cores", "bursts", "pools"),
    [
        ("linux", 2, [6], [2]),
        ("linux", 64, [6], [6]),
        ("linux", 8, [2, 1, 30], [2, 8]),
        ("win32", 128, [100], [61]),
    ],
)
def test_there_are_no_more_workers_than_texts_or_cores(platform, cores, bursts, pools, monkeypatch):
    bulk, started, answered = prepare(sdpa_cli.load("textbook"), "show", ["json"], {}), [], []

    def pool(size, *_):
        started.append(size)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr("sdpa_cli.batch.workers.ProcessPoolExecutor", pool)
    monkeypatch.setattr(
        "sdpa_cli.batch.workers._compute_in_worker", partial(compute, bulk, Grader())
    )
    monkeypatch.setattr("sdpa_cli.cores.available", lambda: cores)
    monkeypatch.setattr("sdpa_cli.cores.sys", SimpleNamespace(platform=platform))
    with closing(
        Workers(bulk, Grader(), workers(500), lambda job, _: answered.append(job))
    ) as running:
        for burst in bursts:
            for line in range(burst):
                running.add(Job(InputText(File("-", 0, "stdin"), line + 1, FOX), ["json"]))
            running.drain()
    assert started == pools and len(answered) == sum(bursts)


def test_each_line_is_answered_as_it_arrives():
    process = start("batch", "-", "--json", "-m", BERT)
    for burst in (["a"], TEXTS, ["b"]):
        process.stdin.write("".join(f"{text}\n" for text in burst).encode())
        process.stdin.flush()
        assert [json.loads(process.stdout.readline())["text"] for _ in burst] == burst
    assert process.communicate() == (b"", b"") and process.returncode == 0


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "a.txt").write_text(f"{THOMAS}\n" * 5000, "utf-8")
    process = start("batch", tmp_path / "a.txt", "--json", "-m", BERT)
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_csv_has_one_header():
    run = sdpa("batch", "-", "-f", "csv", "-o", "-", "-m", BERT, stdin="a b\nc\n")
    assert [row["line"] for row in csv.DictReader(io.StringIO(run.out))] == [*"11111122"]


def test_shards_cover_every_text_once():
    def lines(shard):
        run = sdpa("batch", "-", "--json", "-m", BERT, "--shard", shard, stdin="a\nb\n\nc\nd\ne\n")
        return [record["source"]["line"] for record in run.records]

    assert [lines(f"{index}/3") for index in range(3)] == [[1, 5], [2, 6], [4]]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-", "--shard", "2/2"], "from 0"),
        (["-", "-o", "-"], "one format"),
        (["-", "-o", "all.json"], "name a folder"),
        (["-", "-f", "png,gif"], "gif"),
        (["-", "-l", 7], "no layer 7"),
        (["-", "--json", "--prune"], "Name it with -o"),
        (["-", "--shard", "0/2", "--prune"], "without --shard"),
        (["missing.txt"], "no file or folder"),
        ([FOX], "sdpa show"),
        (["."], "no files"),
    ],
)
def test_bad_usage_writes_nothing(arguments, said, tmp_path):
    assert said in refused("batch", *arguments, "-m", BERT, stdin=FOX, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
