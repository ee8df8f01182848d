"""Workbooks, Parquet and conversations as input; means of answers; and the one-file report."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sdpa_cli.batch import to_report as report
from tests.answers.conftest import folder, layouts  # noqa: F401 (fixtures)
from tests.support import BERT, GPT2, HOSTILE, LLAMA, SCHEMA, refused, sdpa

TEXTS = ["the dog slept", 'so "he",\nslept', "The fox", "a quick fox"]
TABLE = pd.DataFrame({"id": [7, 8, 9, 10], "text": TEXTS, "label": [0, 1, 2, 0]})


def texts_of(*options, **how):
    return [
        record["text"] for record in sdpa("batch", *options, "-m", BERT, "--json", **how).records
    ]


def mean_of(run, *options):
    """The mean's record, which must fit the schema, and be drawn again as it was."""
    command = "render", "-", "--mean", *options
    mean = sdpa(*command, "--json", stdin=run.raw)
    SCHEMA.validate(mean.json)
    assert sdpa("render", "-", stdin=mean.raw).out.count("\n") == sdpa(
        *command, stdin=run.raw
    ).out.count("\n")
    for name in ("csv", "png", "html"):
        sdpa(*command, "-f", name, stdin=run.raw)
    return mean.json


@pytest.mark.parametrize("suffix", ["xlsx", "ods", "parquet", "json"])
def test_a_table_as_pandas_saves_it(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    {"parquet": TABLE.to_parquet, "json": TABLE.to_json}.get(suffix, TABLE.to_excel)(str(path))
    records = sdpa("batch", path, "--keep", "id", "-m", BERT, "--json").records
    assert [record["text"].split() for record in records] == [text.split() for text in TEXTS]
    assert [record["source"]["columns"]["id"] for record in records] == ["7", "8", "9", "10"]
    path.write_bytes(path.read_bytes()[:-40])
    assert ("valid JSON" if suffix == "json" else "whole") in sdpa(
        "batch", path, "-m", BERT, "--json", code=1 if suffix == "json" else 2
    ).err


def test_sheets_and_a_title_above_the_header(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as writer:
        pd.DataFrame(["My reviews"]).to_excel(writer, sheet_name="A", header=False, index=False)
        TABLE[:1].to_excel(writer, sheet_name="A", startrow=3, startcol=2, index=False)
        TABLE[2:].to_excel(writer, sheet_name="More", startrow=1, index=False)
    run = sdpa("batch", path, "-m", BERT, "--json")
    assert (run.json["text"], run.json["source"]["line"]) == (TEXTS[0], 5) and "--sheet" in run.err
    assert texts_of(path, "--sheet", "more") == texts_of(path, "--sheet", 2) == TEXTS[2:]
    assert '"A", "More"' in refused("batch", path, "--sheet", "B", "-m", BERT, "--json")
    for sheet in ("A", "More"):
        sdpa("batch", path, "--sheet", sheet, "-m", BERT, "-f", "json", "-o", tmp_path / "out")
    assert len(list(tmp_path.glob("out/*.json"))) == 3


def test_nested_columns_and_lists_of_words():
    nested = '{"translation": {"en": "a fox", "de": "ein Fuchs"}}\n{"translation": {}}\n'
    run = sdpa(
        "batch", "-", "--column", "translation.en", "-m", BERT, "--json", stdin=nested, code=1
    )
    assert run.records[0]["text"] == "a fox" and "error" in run.records[1]
    words = '{"words": ["the", "quick fox", "U.S.", "."]}\n' * 9  # enough to reach the workers
    run = sdpa("batch", "-", "--column", "words", "-m", BERT, "--json", stdin=words)
    assert run.records[-1]["queries"] == ["the", "quick fox", "U.S.", "."]


def test_conversations_in_either_form(tmp_path):
    openai = [{"role": "user", "content": "who slept"}, {"role": "assistant", "content": "the dog"}]
    sharegpt = [{"from": "human", "value": "who slept"}, {"from": "gpt", "value": "the dog"}]
    (tmp_path / "a.json").write_text(json.dumps([{"id": 1, "conversations": sharegpt}]))
    (tmp_path / "b.jsonl").write_text(json.dumps({"messages": openai}) + '\n{"messages": [{}]}')
    pd.DataFrame({"messages": [openai]}).to_csv(tmp_path / "c.csv")
    options = "-m", LLAMA, "--each", "word", "--json"
    alone = sdpa("why", "--messages", tmp_path / "a.json", *options).json
    *records, bad, last = sdpa("batch", tmp_path, "--ask", "why", *options, code=1).records
    assert "role" in bad["error"] and len(alone["replies"]) == 2
    for record in (*records, last):
        assert record["replies"][1]["effects"] == pytest.approx(
            alone["replies"][1]["effects"], abs=1e-4
        )


def test_a_list_cell_gives_the_phrases():
    rows = '{"text": "the dog slept in", "parts": ["the dog", "in"]}'
    run = sdpa(
        "batch", "-", "--ask", "why", "--set", "phrase=parts", "-m", GPT2, "--json", stdin=rows
    )
    assert {row["label"] for row in run.json["rows"]} == {"the dog", "in"}


def test_diff_of_two_columns_or_two_models(tmp_path):
    options = "batch", "-", "--ask", "diff", "-m", BERT
    run = sdpa(
        *options, "--set", "other=bad", "--json", stdin="text,bad\nthe dog slept,the fox slept"
    )
    assert (
        run.json["rows"]
        == sdpa("diff", "the dog slept", "the fox slept", "-m", BERT, "--json").json["rows"]
    )
    assert run.json["source"]["line"] == 2
    sdpa(*options, "-m", GPT2, "-f", "png,json,csv", "-o", tmp_path, stdin="the dog\na fox")
    assert (
        json.loads(min(tmp_path.glob("*.json")).read_text("utf-8"))["compared"]["second"]["model"]
        == GPT2
    )
    assert "--set other" in refused(*options, "--json", stdin="the dog")


def test_accuracy_and_words_toward_each_label(folder):  # noqa: F811
    options = "batch", "-", "-m", folder("bert/classes"), "--label", "label", "--json"
    run = sdpa(*options, "--ask", "why", stdin=TABLE.to_csv())
    mean, labels = mean_of(run), ["red", "green", "blue"]
    answers = [record["answer"] for record in run.records]
    truth = [labels[index] for index in TABLE["label"]]
    assert mean["accuracy"] == np.mean(np.equal(answers, truth))
    counts = pd.DataFrame(mean["confusion"]["counts"], *[mean["confusion"]["labels"]] * 2)
    pairs = list(zip(truth, answers, strict=True))
    assert all(counts.loc[pair] == pairs.count(pair) for pair in pairs)
    predicted = mean_of(sdpa(*options, "--ask", "predict", stdin=TABLE.to_csv()))
    assert (predicted["confusion"], predicted["mean"]) == (mean["confusion"], None)

    for label in labels:
        records = sdpa(*options, "--ask", "why", "--answer", label, stdin=TABLE.to_csv()).records
        effects = [
            r["effect"] for one in records for r in one["rows"] if r["label"].lower() == "the"
        ]
        (row,) = (row for row in mean["rows"] if (row["word"], row["answer"]) == ("the", label))
        expected = 2, np.mean(effects), np.std(effects, ddof=1) / 2**0.5
        assert (row["count"], row["mean"], row["error"]) == pytest.approx(expected, abs=1e-5)
    assert {row["word"] for row in mean_of(run, "--answer", "RED")["rows"]} == {
        "the",
        "slept",
        "fox",
        '"',
    }


def test_words_are_signed_toward_one_of_two_labels(real):
    """The values are those of transformers."""
    texts = "The plot was dull\nThe cast was great\nA dull and great mess\nGreat fun"
    mean = mean_of(sdpa("batch", "-", "--ask", "why", "-m", real("sst2"), "--json", stdin=texts))
    found = {row["word"]: row["mean"] for row in mean["rows"]}
    expected = {"dull": -5.495, "great": 0.887, "was": -0.05, "the": -0.005}
    assert (mean["answer"], found) == ("POSITIVE", pytest.approx(expected, abs=2e-3))


def test_a_word_whose_mean_may_be_chance_is_grey():
    record = sdpa("why", "the dog", "-m", GPT2, "--json").json
    records = [
        record | {"rows": [row | {"effect": effects[row["label"]]} for row in record["rows"]]}
        for effects in ({"the": 1.09, "dog": 9.0}, {"the": 1.11, "dog": -5.0})
    ]
    stdin = "\n".join(map(json.dumps, records))
    lines = sdpa("render", "-", "--mean", stdin=stdin, FORCE_COLOR="1").out.splitlines()
    (steady,), (noisy,) = ([line for line in lines if n in line] for n in ("+0.97 to", "−86.94 to"))
    assert noisy.count("\x1b[2m") > steady.count("\x1b[2m")


def test_words_of_different_answers_are_not_mixed():
    rows = "text,next\nthe dog,so\nthe fox,in"
    run = sdpa(
        "batch", "-", "--ask", "why", "--set", "answer=next", "-m", GPT2, "--json", stdin=rows
    )
    assert "one --answer" in refused("render", "-", "--mean", stdin=run.raw)


@pytest.mark.parametrize(
    "ask",
    [
        ["predict", "--answer", "in", "--versus", "so"],
        ["find", "--from", "@2", "--to", "@1", "-H", "1.2"],
    ],
)
def test_paired_and_two_way_means(ask):
    table = pd.DataFrame(
        [
            (f"so {noun} {verb}", noun, verb)
            for noun in ("he", "dog", "fox")
            for verb in ("in", "slept")
        ],
        columns=["text", "noun", "verb"],
    )
    run = sdpa(
        "batch",
        "-",
        "--ask",
        *ask,
        "--keep",
        "noun,verb",
        "-m",
        GPT2,
        "--json",
        stdin=table.to_csv(),
    )
    table["score"] = [record.get("score") or record["rows"][0]["weight"] for record in run.records]
    grid = table.pivot(index="noun", columns="verb", values="score")
    gaps = grid["slept"] - grid["in"]

    mean = mean_of(run, "--group", "verb", "--paired", "noun")
    entry = mean.get("rows", [mean])[0]
    test, found = stats.ttest_1samp(gaps, 0), entry["difference"]
    assert found.pop("interval") == pytest.approx(test.confidence_interval(), abs=1e-4)
    expected = {"mean": gaps.mean(), "error": gaps.sem(), "p_value": test.pvalue}
    assert found == pytest.approx(expected, abs=1e-5)
    assert (
        mean["pairs"] == 3
        and mean.get("share", 0) == ("share" in mean) * (table["score"] > 0).mean()
    )
    mean = mean_of(run, "--group", "noun,verb")
    cells = zip(mean["groups"], mean.get("rows", [mean])[0]["groups"], strict=True)
    assert all(
        own["mean"] == pytest.approx(grid.loc[tuple(g["values"])], abs=1e-5) for g, own in cells
    )
    assert "two groups" in refused(
        "render", "-", "--mean", "--group", "noun", "--paired", "verb", stdin=run.raw
    )


def test_the_report_is_one_file_in_which_a_word_leads_to_its_texts(folder, visit, tmp_path):  # noqa: F811
    table = pd.concat(
        [TABLE, pd.DataFrame({"text": [f"<img> fox {HOSTILE}", "<img>", ""], "label": 0})]
    )
    options = "--ask", "why", "--label", "label", "-m", folder("bert/classes")
    sdpa("batch", "-", *options, "-o", tmp_path / "a.html", stdin=table.to_csv(), code=1)
    assert [path.name for path in tmp_path.iterdir()] == ["a.html"]
    page = visit(tmp_path / "a.html")
    assert "lists 7 of 7 texts" in page.inner_text("#holds") and "Accuracy" in page.inner_text(
        "#overview"
    )
    page.click("#overview a:has-text('fox') >> nth=0")
    assert page.locator("figure .text").all_inner_texts() == [*TEXTS[2:], f"<img> fox {HOSTILE}"]
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("answer", ["red", "green"])
def test_the_report_says_which_answer_its_colours_are_for(answer, folder, visit, tmp_path):  # noqa: F811
    options = "--ask", "why", "--answer", answer, "-m", folder("bert/classes")
    sdpa("batch", "-", *options, "-o", tmp_path / "a.html", stdin=TEXTS[0])
    page = visit(tmp_path / "a.html")
    assert f"shaded: for {answer}" in page.inner_text("#holds")
    assert f"{answer} (" in page.inner_text("figure .summary")


def test_a_large_report_says_how_many_texts_it_holds(tmp_path):
    count = report.MAX_CARDS + 3
    options = "--ask", "predict", "--answer", "in", "-m", GPT2, "-o", tmp_path / "a.html"
    sdpa("batch", "-", *options, stdin="a\n" * count)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert (
        f"lists {count - 3:,} of {count:,} texts" in page
        and f"{count:,} texts from standard input" in page
    )
