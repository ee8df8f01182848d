"""`render --mean`: its numbers against NumPy's on the single records, and what it refuses."""

import io
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sdpa_cli
from tests.support import BERT, GPT2, HOSTILE, ROOT, SCHEMA, T5, refused, sdpa

TEXTS = [f"the {a} saw a {b}" for a in ("dog", "cat", "fox") for b in ("dog", "fox")]
KINDS = ["007", "=1+1", "007", "=1+1", "=1+1", "007"]


def with_kinds(records, kinds=KINDS):
    return [
        record | {"source": {"file": "a.csv", "line": line, "columns": {"kind": kind}}}
        for line, (record, kind) in enumerate(zip(records, kinds, strict=True), 2)
    ]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def mean(records, *options, code=0):
    return sdpa("render", "-", "--mean", *options, stdin=lines(records), code=code)


def refusal(records, *options):
    return refused("render", "-", "--mean", *options, stdin=lines(records))


def estimate(values):
    return np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / np.sqrt(len(values))


def assert_estimate(found, expected):
    np.testing.assert_allclose([found["mean"], found["error"]], expected, atol=6e-7)


def assert_groups(found, values):
    first, second = (
        estimate([value for value, own in zip(values, KINDS, strict=True) if own == kind])
        for kind in ("007", "=1+1")
    )
    assert_estimate(found, estimate(values))
    assert_estimate(found["groups"][0], first)
    assert_estimate(found["groups"][1], second)
    error = np.sqrt(first[1] ** 2 + second[1] ** 2)
    assert_estimate(found["difference"], (second[0] - first[0], error))


def as_diff(first, second, find):
    """A record of the shape that `diff` writes."""
    change = np.subtract(second["maps"][0]["weights"], first["maps"][0]["weights"])
    rows = [{"layer": r["layer"], "head": r["head"], "distance": r["weight"]} for r in find["rows"]]
    side = {"model": first["model"], "revision": None, "text": first["text"], "prediction": None}
    side |= {"layers": [0, 1], "heads": [0, 1, 2, 3]}
    return first | {
        "maps": [first["maps"][0] | {"weights": change.tolist()}],
        "rows": rows,
        "key_sides": ["both"] * len(first["keys"]),
        "kind": "diff",
        "compared": {"first": side, "second": side | {"text": second["text"]}},
    }


def with_scores(saved, scores):
    return saved["find"][0] | {"scores": scores.tolist()}


@pytest.fixture(scope="module")
def saved():
    bert, gpt2 = sdpa_cli.load(BERT), sdpa_cli.load(GPT2)
    shows = [bert.attention(text).to_dict() for text in TEXTS]
    finds = [bert.find(text, "saw", "@1", top=8).to_dict() for text in TEXTS]
    records = {
        "show": shows,
        "find": finds,
        "best": [bert.find(text, "saw", "@1", top=1).to_dict() for text in TEXTS],
        "why": [gpt2.why(text, by="head", top=1).to_dict() for text in TEXTS],
        "diff": list(map(as_diff, shows, shows[1:] + shows[:1], finds)),
    }
    return {name: with_kinds(own) for name, own in records.items()}


@pytest.mark.parametrize(
    ("name", "whole", "key"),
    [("why", "why", "effect"), ("best", "find", "weight"), ("diff", "diff", "distance")],
)
def test_every_head_is_averaged_however_few_were_listed(name, whole, key, saved):
    record = mean(saved[name], "--group", "kind", "--json").json
    SCHEMA.validate(record)
    assert record["groups"] == [{"name": "007", "texts": 3}, {"name": "=1+1", "texts": 3}]
    single = [{(r["layer"], r["head"]): r[key] for r in own["rows"]} for own in saved[whole]]
    assert len(record["rows"]) == 8
    for row in record["rows"]:
        assert_groups(row, [own[row["layer"], row["head"]] for own in single])
    gaps = [abs(row["difference"]["mean"]) for row in record["rows"]]
    assert gaps == sorted(gaps, reverse=True)


@pytest.mark.parametrize("name", ["show", "diff"])
def test_maps_are_averaged_by_position(name, saved):
    record = mean(saved[name], "--group", "kind", "--json").json
    SCHEMA.validate(record)
    assert_groups(record["maps"][0], [np.array(own["maps"][0]["weights"]) for own in saved[name]])
    assert record["queries"] == ["the", "@1", "saw", "a", "dog/fox"]
    assert "stands for a position" in " ".join(record["warnings"])


@settings(max_examples=25)
@given(values=st.lists(st.floats(-1, 1), min_size=2, max_size=30), offset=st.sampled_from([0, 1e8]))
def test_the_error_stays_accurate_beside_a_large_mean(saved, values, offset):
    numbers = np.array(values) + offset
    found = sdpa_cli.mean(with_scores(saved, np.full((2, 4), n)) for n in numbers)
    np.testing.assert_allclose([found.mean[0, 0], found.error[0, 0]], estimate(numbers), 0, 1e-6)


def test_csv_and_npz_have_the_numbers_of_json(saved):
    options = saved["why"], "--group", "kind", "-f"
    rows = mean(*options, "json").json["rows"]
    table = pd.read_csv(io.BytesIO(mean(*options, "csv").raw), dtype={"group": str})
    assert table.group[1:4].tolist() == ["007", "'=1+1", "'=1+1 − 007"]
    assert table[table.of == "all"]["mean"].tolist() == [row["mean"] for row in rows]
    arrays = np.load(io.BytesIO(mean(*options, "npz").raw))
    for row in rows:
        place = row["layer"], row["head"]
        assert_estimate(row, (arrays["mean"][place], arrays["error"][place]))
        assert_estimate(
            row["difference"], (arrays["difference"][place], arrays["difference_error"][place])
        )


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("why", "aaaaaa"),
        ("why", "aabbcc"),
        ("show", "abcdef"),
        ("show", [HOSTILE, "<b>"] * 3),
        ("diff", "aaaaaa"),
        ("diff", [HOSTILE, "<b>"] * 3),
    ],
)
def test_any_number_of_groups_is_drawn_and_opens_again(name, kinds, saved, tmp_path):
    result = sdpa_cli.mean(saved[name], group=list(kinds))
    assert list(result.groups) == sorted(set(kinds))
    assert (result.difference is not None) == (len(set(kinds)) == 2)
    assert b"<b>" not in result.encode("html").content
    assert "nan" not in str(result) and b"nan" not in result.encode("svg").content
    result.save(tmp_path / "mean.npz")
    (again,) = sdpa_cli.api.reopen(tmp_path / "mean.npz")
    np.testing.assert_allclose(again.mean, result.mean, atol=1e-6)
    np.testing.assert_allclose(again.error, result.error, atol=1e-6)
    assert again.warnings == result.warnings


def test_only_a_real_difference_between_groups_is_reported(saved):
    random, groups = np.random.default_rng(0), "a" * 10 + "b" * 10

    def conclusion(shift):
        scores = random.normal(0.5, 0.05, (20, 2, 4))
        scores[10:, 1, 2] += shift
        return str(sdpa_cli.mean([with_scores(saved, own) for own in scores], group=list(groups)))

    # At a 5% level, more than 8 false findings in 60 has a chance of 0.3%. Uncorrected, expect 20.
    assert sum("No head differs" not in conclusion(0) for _ in range(60)) <= 8
    found = " ".join(conclusion(0.3).split())
    assert "1 of 8 heads differs between the groups" in found and "explain: 1.2." in found


@pytest.mark.parametrize(("name", "unit"), [("why", "head"), ("show", "link")])
def test_two_groups_of_the_same_texts_do_not_differ(name, unit, saved):
    records = with_kinds(saved[name] + saved[name][::-1], "a" * 6 + "b" * 6)
    screen = mean(records, "--group", "kind").prose
    assert f"No {unit} differs between the groups by more than chance" in screen
    assert "e-1" not in screen  # rounding error isn't stretched over the colour scale


@pytest.mark.parametrize(("t", "differs"), [(2.2, False), (2.4, True)])
def test_the_threshold_is_that_of_students_t(t, differs, saved):
    """Two groups of five with equal variances have 8 degrees of freedom, so 5% is at 2.306."""
    spread = np.array([-2, -1, 0, 1, 2]) / 100  # the difference has a standard error of 0.01
    records = [with_scores(saved, np.full((2, 4), 0.5 + n)) for n in [*spread, *spread + t / 100]]
    result = sdpa_cli.mean(records, group=list("aaaaabbbbb"), head="0.0")
    assert ("by more than chance" in str(result)) == differs


def test_a_whisker_spans_the_interval(saved, visit, tmp_path):
    mean(saved["find"] * 3, "-o", tmp_path / "a.html")
    best = mean(saved["find"] * 3, "--json").json["rows"][0]
    page = visit(tmp_path / "a.html")
    bar, whisker = (page.locator(".track span").nth(n).bounding_box() for n in (0, 1))
    low, high = best["interval"]
    assert whisker["width"] / bar["width"] == pytest.approx((high - low) / best["mean"], 0.05)
    assert whisker["x"] + whisker["width"] / 2 == pytest.approx(bar["x"] + bar["width"], abs=1)


def test_one_text_and_failed_texts_get_warnings(saved):
    failure = {"schema": 1, "source": {"file": "a.csv", "line": 9}, "error": "Too long."}
    run = mean([failure, *saved["why"]], code=1)
    assert "1 of 7 texts had failed" in run.prose and "a.csv:9: Too long." in run.prose
    one = mean(saved["why"][:1], "--json").json
    assert {row["error"] for row in one["rows"]} == {None}
    assert "one text has no interval" in one["warnings"][0]
    assert "All its texts had failed" in refusal([failure])


@pytest.mark.parametrize("name", ["why", "diff"])
def test_intervals_and_p_values_are_those_of_the_t_tests(name, saved):
    record = mean(saved[name], "--group", "kind", "--json").json
    found, values = record["rows"][0], []
    for own in saved[name]:
        (row,) = (
            r for r in own["rows"] if (r["layer"], r["head"]) == (found["layer"], found["head"])
        )
        values.append(row.get("effect", row.get("distance")))
    first, second = (np.compress(np.equal(KINDS, kind), values) for kind in ("007", "=1+1"))
    for entry, test in [
        (found, stats.ttest_1samp(values, 0)),
        (found["groups"][1], stats.ttest_1samp(second, 0)),
        (found["difference"], stats.ttest_ind(second, first, equal_var=False)),
    ]:
        assert entry["interval"] == pytest.approx(test.confidence_interval(), abs=2e-6)
        assert entry["p_value"] == pytest.approx(test.pvalue, rel=1e-4)


def test_only_significant_heads_are_bold_or_coloured(saved, visit, tmp_path):
    scores = np.random.default_rng(0).normal(0.5, 0.05, (20, 2, 4))
    scores[10:, 1, 2] += 0.1
    scores[10, 0, 0] += 3  # the largest difference, from one text alone
    result = sdpa_cli.mean(
        [with_scores(saved, own) for own in scores], group=["a"] * 10 + ["b"] * 10
    )
    result.save(tmp_path / "a.html")
    page = visit(tmp_path / "a.html")
    fills = page.locator(".grid td").evaluate_all("cells => cells.map(c => c.style.background)")
    assert [n for n, fill in enumerate(fills) if fill != fills[0]] == [6]
    assert page.locator("tr:not(.faint) td.strong").all_inner_texts() == ["1.2"]
    assert page.locator("tr.faint td.strong").first.inner_text() == "0.0"


def test_named_heads_are_taken_alone(saved):
    every = {(r["layer"], r["head"]): r for r in mean(saved["find"], "--json").json["rows"]}
    some = mean(saved["find"], "-H", "0.1,1.3", "--json").json["rows"]
    assert sorted(some, key=lambda row: row["layer"]) == [every[0, 1], every[1, 3]]


def test_records_that_differ_in_kind_are_refused(saved):
    why, show = saved["why"][0], saved["show"][0]
    longer = sdpa_cli.load(BERT).attention("the dog saw a quick fox").to_dict()
    layer = sdpa_cli.load(BERT).attention(TEXTS[0], layer=1).to_dict()
    old = json.loads((ROOT / "tests/released/1/find.json").read_text("utf-8"))
    for records, message in [
        ([why, why | {"model": "other"}], "line 2 of standard input has the model other"),
        ([why, why | {"against": "a"}], "with --against"),
        ([why, show], "has the command show"),
        ([why, why | {"rows": why["rows"][:3]}], "a missing head isn't 0"),
        ([sdpa_cli.load(GPT2).why(TEXTS[0], by="link").to_dict()], "--by word, head"),
        ([why | {"rows": [{"layer": 0}]}], "isn't a whole result"),
        ([show, show | {"view": "rollout"}], "has the view rollout"),
        ([show, longer], "6 × 7"),
        ([show, layer], "other layers or heads"),
        ([old], "only its strongest heads"),
        ([3], "isn't a whole result"),
        ([], "no result"),
    ]:
        assert message in refusal(records)
    assert "--keep label" in refusal([why], "--group", "label")
    assert "over 20" in refusal(with_kinds([why] * 21, map(str, range(21))), "--group", "kind")
    assert "Add --mean" in refused("render", "-", "--group", "kind")
    assert "Line 2" in refused("render", "-", "--mean", stdin=lines([why, why])[:-20])


def test_heads_of_an_encoder_and_of_its_decoder_are_not_mixed():
    why = "why", "a fox", "-m", T5, "--by", "head", "--json", "--attention"
    records = sdpa(*why, "encoder").raw + sdpa(*why, "cross").raw
    assert "attention cross" in refused("render", "-", "--mean", stdin=records)


def test_differences_of_unlike_shapes_still_rank_their_heads(saved):
    longer = sdpa_cli.load(BERT).attention("the dog saw a quick fox").to_dict()
    record = mean([*saved["diff"], as_diff(longer, longer, saved["find"][0])], "--json").json
    assert record["texts"] == 7 and len(record["rows"]) == 8 and "maps" not in record
    assert "not the maps" in " ".join(record["warnings"])


def test_a_folder_gives_what_its_stream_gives(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join([*TEXTS[:3], "a \x07"]), "utf-8")
    batch = "batch", tmp_path / "a.txt", "-m", GPT2, "--jobs", 1
    stream = sdpa(*batch, "--json", code=1).records
    expected = mean(stream, "--json", code=1).json
    assert expected["failed"] == 1 and expected["maps"][0]["masked"][0][1] == 1
    sdpa(*batch, "-f", "csv", "-o", tmp_path / "out", code=1)
    assert "-f json" in refused("render", tmp_path / "out", "--mean")
    assert "add --mean" in refused("render", tmp_path / "out")
    sdpa(*batch, "-f", "json,npz", "-o", tmp_path / "out", code=1)
    assert sdpa("render", tmp_path / "out", "--mean", "--json", code=1).json == expected
    pretty = "\r\n".join(json.dumps(record, indent=2) for record in stream).encode("utf-16")
    assert sdpa("render", "-", "--mean", "--json", stdin=pretty, code=1).json == expected


def test_memory_does_not_grow_with_the_records(saved, tmp_path):
    (tmp_path / "a.jsonl").write_text(lines(saved["why"]) * 500, "utf-8")
    sdpa_cli.mean(saved["why"])
    tracemalloc.start()
    texts = sdpa_cli.mean(tmp_path / "a.jsonl").texts
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert texts == 3000 and peak < (tmp_path / "a.jsonl").stat().st_size / 3
