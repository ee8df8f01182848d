"""`batch --label` and `--only wrong`, and the list of answers."""

import json

import pytest

from tests.support import SCHEMA, altered, manifest, sdpa

# As stored in tests/released/2/batch/answers, the model gives class 1 to FOX and class 0 to HE.
FOX, HE = "a fox", "so he"


@pytest.fixture
def batch(tmp_path):
    model = altered("bert-classifier-f16", tmp_path, id2label={"0": "Bad", "1": "Good"})

    def run(options, *rows, file="in.csv", ask="predict", **how):
        (tmp_path / file).write_text("".join(f"{row}\n" for row in rows), "utf-8")
        arguments = file, "-m", model, "--ask", ask, "-j", 1, *options.split()
        return sdpa("batch", *arguments, cwd=tmp_path, **how)

    return run


def marked_lines(run):
    return [line.split()[0] for line in run.out.splitlines() if "≠" in line]


@pytest.mark.parametrize("ask", ["predict", "why"])
def test_labels_are_names_in_any_case_or_indices(batch, ask):
    labels = ["GOOD", "bad", "1", "0", "1.0", "neutral", "7", ""]
    rows = (f"{FOX},{label}" for label in labels)
    records = batch("--label truth --json", "text,truth", *rows, ask=ask).records
    expected = [True, False, True, False, True, False, False, None]
    assert [record.get("correct") for record in records] == expected
    assert records[0]["label_column"] == "truth"
    for record in records:
        SCHEMA.validate(record)


def test_the_column_beside_the_labels_is_the_text_and_indices_are_listed_by_name(batch):
    run = batch("--label label", "review,label", f"{FOX},1", f"{HE},1")
    assert 'the text is taken from "review"' in run.err
    assert [line.split()[:3] for line in run.out.splitlines() if "≠" in line] == [
        ["3", "Good", "≠"]
    ]


def test_a_kept_column_of_predictions_is_not_taken_for_the_labels(batch, tmp_path, visit):
    rows = "text,Label,prediction", f"{FOX},good,Good", f"{FOX},neutral,Good", f"{HE},good,Bad"
    run = batch("--keep Label,prediction", *rows)
    assert "The answer is wrong in 2 of 3" in run.prose and marked_lines(run) == ["3", "4"]
    assert 'count as wrong: "neutral" (1 text). Its own are 0 = ' in run.prose
    again = batch("--keep Label,prediction --label label --all", *rows)
    assert again.out == run.out and "3 already done" in again.err

    page = visit(tmp_path / "sdpa-out" / "index.html")
    assert page.locator("figure").count() == 3 and page.locator("figure.miss").count() == 2
    assert "wrong answers 2" in " ".join(page.inner_text("body").split())


def test_a_file_of_one_class_and_a_second_files_column_are_graded(batch, tmp_path):
    assert "in 2 of 2" in batch("--keep label", "text,label", f"{FOX},0", f"{FOX},0").prose
    batch("--label truth", "text,truth", f"{HE},good", f"{HE},bad", file="more.csv")
    grades = [(one["label_column"], one["correct"]) for one in manifest(tmp_path / "sdpa-out")]
    assert grades == [("label", False), ("label", False), ("truth", False), ("truth", True)]


def test_another_label_column_is_graded_again(batch, tmp_path):
    for column, correct in [("first", True), ("second", False)]:
        batch(f"--keep first,second --label {column}", "text,first,second", f"{FOX},good,bad")
        (path,) = tmp_path.glob("sdpa-out/[0-9]*.json")
        assert json.loads(path.read_text())["correct"] is correct


def test_only_wrong_keeps_the_wrong_answers_and_resumes(batch, tmp_path):
    rows = "text,label", f"{FOX},1", f"{HE},1", f"{HE},0"
    options, out = "--label label --only wrong", tmp_path / "sdpa-out"
    assert [one["source"]["line"] for one in batch(f"{options} --json", *rows).records] == [3]
    run = batch(options, *rows)
    assert "1 text written, 2 left out by --only" in run.err
    assert "in 1 of 3" in run.prose and marked_lines(run) == ["3"] and FOX not in run.out
    assert len(manifest(out)) == len(list(out.glob("[0-9]*"))) == 1
    assert "0 texts written, 3 already done" in batch(options, *rows).err
    assert "2 texts written, 1 already done" in batch("--label label", *rows).err


def test_a_missing_label_column_is_refused(batch):
    assert 'no column "truth"' in batch("--label truth", "text,label", f"{FOX},1", code=2).err


def test_labels_that_are_all_empty_get_a_warning(batch):
    assert "No answer was compared" in batch("--label truth", "text,truth", f"{FOX},").err


def test_without_labels_answers_are_counted_by_kept_column(batch):
    run = batch("--keep kind", "text,kind", *(f"{FOX},{kind}" for kind in "abbb"))
    assert 'Where "kind" is "b": Good 3.' in run.prose and "differs" not in run.out


@pytest.mark.parametrize(("width", "keep"), [(80, "id,label,kind"), (50, "id,kind,label")])
def test_marks_and_texts_stay_in_one_table(batch, width, keep):
    row = f"review-000000000001,neutral,{'否定' * 9},{FOX} and the dog slept in so he was late"
    run = batch(f"--keep {keep}", "id,label,kind,text", row, COLUMNS=width)
    (line,) = (line for line in run.out.splitlines() if "≠" in line)
    assert "neutral" in line and FOX in line
