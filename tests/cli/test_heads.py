"""`find`, `heads` and `probe`."""

import functools
import io
import itertools
import json
import shlex

import numpy as np
import pandas as pd
import pytest

import sdpa_cli
from tests.support import BERT, FOX, GPT2, ROOT, SCHEMA, T5, THOMAS, refused, sdpa


def best(rows, count):
    return [f"{row['layer']}.{row['head']}" for row in rows[:count]]


load = functools.cache(sdpa_cli.load)


def every_head(text, **options):
    return load(BERT).attention(text, each="head", **options).weights


@pytest.mark.parametrize(
    ("model", "heads", "weights"),
    [
        ("minilm", ["1.3", "5.5", "3.7"], [0.6483, 0.6044, 0.5415]),
        ("bert", ["3.10", "8.10", "2.8"], [0.8254, 0.7938, 0.5933]),
        ("gpt2", ["4.3", "1.5"], [0.6020, 0.3766]),
    ],
)
def test_find_he_and_thomas(real, model, heads, weights):
    run = sdpa("find", THOMAS, "--from", "he", "--to", "thomas", "-m", real(model), "--json")
    rows = run.json["rows"]
    assert len(rows) == 10 and best(rows, len(heads)) == heads
    assert [row["weight"] for row in rows[: len(heads)]] == pytest.approx(weights, abs=1e-4)
    assert ("start token was added" in run.err) == (model == "gpt2")


def test_find_marks_heads_that_attend_to_any_neighbour(real):
    rows = sdpa("find", FOX, "--from", "brown", "--to", "fox", "-m", real(), "--json").json["rows"]
    assert list(zip(best(rows, 2), (row["neighbour"] for row in rows), strict=False)) == [
        ("1.8", True),
        ("5.11", False),
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["-m", BERT, "--from", "he", "--to", "so", "--view", "contribution", "--special", "drop"],
        ["-m", GPT2, "--from", "he", "--to", "Thomas"],
        ["-m", GPT2, "--from", "@9", "--special", "keep", "--level", "token"],
        ["-m", T5, "--target", "it's a fox", "--from", "it's", "--to", "he"],
    ],
)
def test_find_prints_a_command_that_shows_its_best_link(options):
    record = sdpa("find", THOMAS, *options, "--json").json
    SCHEMA.validate(record)
    lines = sdpa("find", THOMAS, *options).out.splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith("  sdpa ")]
    assert shlex.split(record["command"]) in commands
    shown, first = sdpa(*shlex.split(record["command"])[1:], "--json"), record["rows"][0]
    assert shown.weights[0, first["key_index"]] == pytest.approx(first["weight"], abs=2e-6)


def test_find_with_no_target_lists_each_word_once():
    rows = sdpa("find", FOX, "--from", "fox", "-m", BERT, "--json").json["rows"]
    strongest = every_head(FOX)[:, 3, :3].max(axis=0)
    assert [row["key_index"] for row in rows] == np.argsort(-strongest).tolist()
    assert [row["weight"] for row in rows] == pytest.approx(sorted(strongest)[::-1], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--from", "a", "--to", "fox"], "swap"),
        (["--from", "a"], "no other word"),
        (["--from", "fox", "--to", "cat"], '--to "cat"'),
        (["--from", "fox", "--view", "rollout"], "single ones"),
    ],
)
def test_find_refuses(options, said):
    assert said in refused("find", FOX, "-m", GPT2, *options)


def test_heads_finds_the_known_heads_of_gpt2(real):
    rows = sdpa("heads", "-m", real("gpt2"), "--sort", "induction", "--json").json["rows"]
    assert set(best(rows, 5)) == {"5.5", "7.10", "6.9", "5.1", "7.2"}
    assert [row["label"] == "induction" for row in rows[:6]] == [True] * 5 + [False]
    by = lambda name: sorted(rows, key=lambda row: -row[name])  # noqa: E731
    assert best(by("previous"), 1) == ["4.11"] and by("previous")[0]["previous"] > 0.95
    assert set(best(by("duplicate"), 2)) == {"3.0", "0.5"}


def test_heads_scores_by_their_definitions():
    record = sdpa("heads", "-", "-m", BERT, "--json", stdin="so he , slept\n").json
    SCHEMA.validate(record)
    maps = every_head("so he , slept", level="token", special="keep")
    for row, full in zip(record["rows"], maps, strict=True):
        words = full[1:5, 1:5]
        expected = {
            "previous": words.diagonal(-1).mean(),
            "next": words.diagonal(1).mean(),
            "self": words.diagonal().mean(),
            "special": 1 - words.sum() / 4,
            "punctuation": words[:, 2].mean(),
            "entropy": -(full * np.log(full))[1:5].sum() / 4,
            "distance": sum(abs(i - j) * w for (i, j), w in np.ndenumerate(words)) / words.sum(),
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_heads_counts_each_text_of_a_long_input_once():
    def scores(copies):
        # Each kind of text has over 4,096 tokens in the long input: more than one chunk.
        texts = f"{THOMAS}\n" * copies + f"{FOX}, who saw the dog. so he slept?\n" * copies
        record = sdpa("heads", "-", "-m", BERT, "--json", stdin=texts).json
        assert record["texts"] == 2 * copies
        return record["rows"]

    for long, short in zip(scores(350), scores(1), strict=True):
        assert long == pytest.approx(short, abs=1e-4)


def test_heads_skips_a_bad_text():
    run = sdpa("heads", "-", "-m", BERT, "--json", stdin="a fox\n" + "dog " * 99, code=1)
    assert "standard input:2: " in run.err and run.json["texts"] == 1


def test_heads_gives_no_label_that_uniform_attention_would_earn():
    """The only token of a text gets all its attention, whatever the head."""
    (row,) = sdpa("heads", "-", "-m", "textbook", "--json", stdin="hi\nyes\n").json["rows"]
    assert (row["self"], row["label"]) == (1, None)


@pytest.mark.parametrize(
    ("score", "caveat"),
    [("punctuation", "the order means nothing"), ("induction", "No head's induction score")],
)
def test_heads_says_when_a_ranking_has_no_finding(score, caveat):
    assert caveat in sdpa("heads", "-", "-m", BERT, "--sort", score, stdin=FOX).prose


TREEBANK = """# text = he don't
1\the\t_\t_\t_\t_\t4\tnsubj\t_\t_
2-3\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
2\tdo\t_\t_\t_\t_\t4\taux\t_\t_
3\tn't\t_\t_\t_\t_\t4\tadvmod\t_\t_
3.1\tgone\t_\t_\t_\t_\t_\t_\t4:conj\t_
4\tslept\t_\t_\t_\t_\t0\troot\t_\t_

1\ta\t_\t_\t_\t_\t0\troot\t_\t_
2\t#\t_\t_\t_\t_\t1\taux\t_\t_
"""


def test_probe_reads_a_treebank():
    for content in (TREEBANK, TREEBANK.replace("\n", "\r\n").encode("utf-16")):
        record = sdpa("probe", "-", "-m", BERT, "--json", stdin=content).json
        SCHEMA.validate(record)
        found = {row["relation"]: (row["count"], row["baseline"]) for row in record["rows"]}
        assert found == {"nsubj": (1, 1), "aux": (2, 0.5), "advmod": (1, 1)}
    run = sdpa("probe", "-", "-m", BERT, stdin=TREEBANK.replace("\t1\taux", "\t7\taux"), code=1)
    assert 'standard input:10: The HEAD column has "7"' in run.err


def test_probe_scores_by_its_definition(tmp_path):
    random = np.random.default_rng(0)
    links, hits = [], np.zeros((2, 8))
    for _ in range(40):
        words, (source, target) = (
            random.permutation(THOMAS.replace(",", "").split())[:5],
            random.permutation(5)[:2],
        )
        links.append({"text": " ".join(words), "from": words[source], "to": f"@{target}"})
        guesses = (every_head(" ".join(words))[:, :, :5] * (1 - np.eye(5))).argmax(axis=2)
        hits += [guesses[:, source] == target, guesses[:, target] == source]
    pd.DataFrame(links).to_csv(tmp_path / "a.csv", sep=";")
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, links)), "utf-8")
    direction, head = divmod(hits.argmax(), 8)
    for name in ("a.csv", "a.jsonl"):
        (row,) = sdpa("probe", tmp_path / name, "-m", BERT, "--json").json["rows"]
        assert (row["count"], row["layer"] * 4 + row["head"]) == (40, head)
        assert (row["direction"], row["accuracy"]) == (
            ["from->to", "to->from"][direction],
            hits.max() / 40,
        )
        assert row["other_accuracy"] == hits[1 - direction].max() / 40


def probe_links(links):
    lines = "".join(json.dumps(link) + "\n" for link in links)
    (row,) = sdpa("probe", "-", "-m", BERT, "--json", stdin=lines).json["rows"]
    return row


def test_probe_counts_each_link_of_a_long_input_once():
    link = {"text": THOMAS, "from": "he", "to": "Thomas"}
    assert probe_links([link] * 700)["count"] == 700  # 15 tokens each, so three chunks


@pytest.mark.parametrize(
    ("count", "direction"), [(1, "to->from"), (45, "to->from"), (55, "from->to")]
)
def test_probe_reverses_a_link_unless_it_is_a_near_tie(count, direction):
    """One link is found only in reverse, and the rest not at all: a lead of 1 / count."""
    text = THOMAS.replace(",", "")
    size = len(text.split())
    guesses = (every_head(text)[:, :, :size] * (1 - np.eye(size))).argmax(axis=2)
    one_way, unlinked = [], []
    for source, target in itertools.permutations(range(size), 2):
        link = {"text": text, "from": f"@{source}", "to": f"@{target}"}
        if target in guesses[:, source]:
            continue
        if source in guesses[:, target]:
            one_way.append(link)
        else:
            unlinked.append(link)

    row = probe_links([one_way[0]] + [unlinked[0]] * (count - 1))
    assert row["direction"] == direction
    accuracies = {"to->from": [1 / count, 0], "from->to": [0, 1 / count]}[direction]
    assert [row["accuracy"], row["other_accuracy"]] == pytest.approx(accuracies, abs=1e-6)
    if count > 1:
        offset = int(unlinked[0]["to"][1:]) - int(unlinked[0]["from"][1:])
        assert row["offset"] == (offset if direction == "from->to" else -offset)


def test_probe_says_how_many_heads_tie_and_shows_the_one_with_most_weight():
    links = "text,from,to\nso he,he,so\n"  # with one other word, every head is right
    (row,) = sdpa("probe", "-", "-m", BERT, "--json", stdin=links).json["rows"]
    weights = every_head("so he", special="drop")
    assert (row["tied"], row["layer"] * 4 + row["head"]) == (8, weights[:, 1, 0].argmax())
    assert row["other_layer"] * 4 + row["other_head"] == weights[:, 0, 1].argmax()
    assert "1 of 8" in sdpa("probe", "-", "-m", BERT, stdin=links).out


def test_probe_tells_luck_from_a_head_that_beats_the_baseline():
    """One relation's links are those of head 1.2. The other's are random."""
    random, lines = np.random.default_rng(0), []
    for _ in range(60):
        text = " ".join(random.permutation(THOMAS.replace(",", "").split())[:7])
        source, other = random.permutation(7)[:2]
        real = (every_head(text)[6, source, :7] * (np.arange(7) != source)).argmax()
        for relation, target in (("real", real), ("noise", other)):
            link = {"text": text, "from": f"@{source}", "to": f"@{target}", "relation": relation}
            lines.append(json.dumps(link) + "\n")
    screen = sdpa("probe", "-", "-m", BERT, stdin="".join(lines))
    rows = {line.split()[0]: line for line in screen.out.splitlines() if line.strip()}
    assert " 1.2 " in rows["real"] and "†" in rows["noise"]
    assert "No head clearly" not in screen.prose
    noise = sdpa("probe", "-", "-m", BERT, stdin="".join(lines[1::2]))
    assert "No head clearly beats the baseline" in noise.prose


def test_probe_corrects_its_p_value_for_the_number_of_heads():
    """Head 0.0 is right on all 7 links, and no offset occurs more often than `baseline` says."""
    text = "so he saw the quick brown fox"
    targets = (every_head(text)[0, :, :7] * (1 - np.eye(7))).argmax(axis=1)
    row = probe_links({"text": text, "from": f"@{n}", "to": f"@{m}"} for n, m in enumerate(targets))
    baseline = np.unique(targets - np.arange(7), return_counts=True)[1].max() / 7
    assert row["p_value"] == pytest.approx(2 * 8 * baseline**7, abs=1e-6)


def test_probe_names_the_columns_that_it_needs():
    assert '"text", "source"' in refused("probe", "-", "-m", BERT, stdin="text,source\na,b\n")
    assert "no links" in refused("probe", "-", "-m", BERT, stdin="text,from,to\n")


@pytest.mark.parametrize("command", [["find", FOX, "--from", "fox"], ["heads"], ["probe", "-"]])
def test_every_format(command):
    def run(name):
        return sdpa(*command, "-m", BERT, "-f", name, stdin=TREEBANK, COLUMNS=80)

    rows, table = run("json").json["rows"], run("table").out
    assert pd.read_csv(io.BytesIO(run("csv").raw))["head"].tolist() == [row["head"] for row in rows]
    assert best(rows, 1)[0] in table
    assert run("png").raw.startswith(b"\x89PNG") and b"<svg" in run("svg").raw


@pytest.mark.parametrize(
    "command", [["heads"], ["heads", "--sort", "next", "--top", 2], ["probe", "-", "--top", 1]]
)
def test_a_saved_result_is_drawn_like_the_live_one(command):
    saved = sdpa(*command, "-m", BERT, "--json", stdin=TREEBANK)
    SCHEMA.validate(saved.json)
    live = sdpa(*command, "-m", BERT, stdin=TREEBANK)
    assert sdpa("render", "-", stdin=saved.out).out == live.out


def test_saved_heads_that_lack_some_scores_are_drawn_as_a_table():
    record = json.loads((ROOT / "tests/released/1/heads.json").read_text("utf-8"))
    record |= {"sort": "next", "rows": record["rows"][-1:]}
    screen = sdpa("render", "-", stdin=json.dumps(record)).out
    assert "1.3" in screen and "nan" not in screen
