"""No row of a table is lost to a guess that isn't announced."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdpa_cli.readers import tables
from sdpa_cli.readers.lines import Line
from sdpa_cli.readers.tables import Column
from tests.support import refused, sdpa, start

BATCH = "batch", "--json", "-m", "textbook", "--jobs", 1


def batch(folder, files, *options, code=0):
    """Reads several files in one run. Gives each one's lines and texts, and standard error."""
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    run = sdpa(*BATCH, *files, *options, cwd=folder, code=code)
    found = {name: [] for name in files}
    for record in run.records:
        found[record["source"]["file"]].append((record["source"]["line"], record.get("text")))
    return found, run.err


@pytest.mark.parametrize(
    "rows",
    [
        "1,image,A cat\n2,text,Hello there\n3,video,A dog\n",
        "a,image,A cat\nb,text,Hello there\n",
        '1,image,"A long\ntext\nof a cat"\n2,video,A dog\n',
    ],
)
def test_a_cell_that_says_text_is_no_header(rows, tmp_path):
    (tmp_path / "a.csv").write_text("id,kind,body\n" + rows)
    assert '"id", "kind", "body"' in refused(*BATCH, tmp_path / "a.csv")


def test_a_lone_column_keeps_every_row(tmp_path):
    reviews = ["Great film", "I got a call, text, and email", "Bad film", 'A "film", I guess']
    words = ["paragraph", "clause", "sentence", "phrase"]
    files = {
        "words.csv": "\n".join(["word", *words]),
        "reviews.csv": "\n".join(["review", *reviews]),
        "padded.csv": "review,\nGood,\nBad,\n",
        "noted.csv": "# Exported today\nreview\nGood\n",
        "titled.csv": 'Film report\n""\nreview\nGood\n',
        "bare.csv": "Okay, I guess\nIt was very good\nIt was very bad\n",
    }
    found, err = batch(tmp_path, files)
    assert found == {
        "words.csv": list(enumerate(words, 2)),
        "reviews.csv": list(enumerate(reviews, 2)),
        "padded.csv": [(2, "Good"), (3, "Bad")],
        "noted.csv": [(3, "Good")],
        "titled.csv": [(4, "Good")],
        "bare.csv": [(1, "Okay, I guess"), (2, "It was very good"), (3, "It was very bad")],
    }
    assert err.count("is taken as the name of the only column") == 5


def test_lines_above_the_header_are_announced(tmp_path):
    files = {
        "notes.csv": "Author,Ann\nPlace,Oslo\nid,text\n1,a b\n",
        "title.csv": "Report\ntext\na b\n",
        "plain.csv": "id,text\n1,a b\n",
    }
    found, err = batch(tmp_path, files)
    assert list(found.values()) == [[(4, "a b")], [(3, "a b")], [(2, "a b")]]
    assert "passes over 2 lines" in err and "passes over 1 line " in err and "plain.csv" not in err


def test_two_stray_quotes(tmp_path):
    rows = 'id,text\n1,"Hello there\n2,second row\n3,he said goodbye"\n4,last row\n'
    found, err = batch(tmp_path, {"a.tsv": rows.replace(",", "\t"), "a.csv": rows})
    texts = ['"Hello there', "second row", 'he said goodbye"', "last row"]
    assert found["a.tsv"] == list(enumerate(texts, 2))
    assert "In a.tsv, the quote on line 2 is read as part of its text" in err
    # With commas this is just how a cell of three lines is saved.
    assert found["a.csv"] == [(2, "Hello there\n2,second row\n3,he said goodbye"), (5, "last row")]
    assert "In a.csv, the quote on line 2 makes one row of 3 lines" in err


def test_a_text_file_is_a_table_if_it_has_the_column(tmp_path):
    files = {
        "table.txt": "id,text\n1,a b\n",
        "records.txt": '{"text": "a b"}\n',
        "notes.txt": "A call, text, or email\nwill do\n",
    }
    found, err = batch(tmp_path, files, "--column", "text")
    assert found["table.txt"] == [(2, "a b")] and found["records.txt"] == [(1, "a b")]
    assert found["notes.txt"] == [(1, "A call, text, or email"), (2, "will do")]
    assert "notes.txt is read as plain text" in err


def test_a_column_by_its_number(tmp_path):
    files = {
        "bare.csv": '"Hello, world and all",1\n"Bad, very",0\n',
        "short.csv": "good,1\nbad,0\n",
        "lone.csv": "Good\nBad, very\n",
        "pandas.csv": "0,1\n7,a b\n",
    }
    found, err = batch(tmp_path, files, "--column", 1)
    assert found == {
        "bare.csv": [(1, "Hello, world and all"), (2, "Bad, very")],
        "short.csv": [(1, "good"), (2, "bad")],
        "lone.csv": [(1, "Good"), (2, "Bad, very")],
        "pandas.csv": [(2, "a b")],
    }
    assert err.count("no line is taken as a header") == 3
    assert "number, counting from 1" in refused(*BATCH, tmp_path / "bare.csv")
    assert "no column" in refused(*BATCH, tmp_path / "bare.csv", "--column", 3)
    found, _ = batch(tmp_path, {"a.csv": "1,a b\n2,c d\n3,e f\n"}, "--column", 2)
    assert found["a.csv"] == [(1, "a b"), (2, "c d"), (3, "e f")]
    found, _ = batch(tmp_path, {"a.csv": "id,2024\n1,a b\n"}, "--column", 2024)
    assert found["a.csv"] == [(2, "a b")]


def test_json_documents_and_gzip(tmp_path):
    records = [{"id": [1, {"a": "]"}], "text": 'a "b", c\\'}, {"text": "d"}]
    first, simple = records[0]["text"], [{"text": "a"}, {"text": "d"}]
    files = {
        "line.json": json.dumps(records),
        "indented.json": json.dumps(simple, indent=2),
        "strings.json": '[\n"a",\n"d"\n]\n',
        "jq.json": "\n".join(json.dumps(record, indent=2) for record in simple),
        "a.csv.gz": gzip.compress(b"id,text\n1,a\n") + gzip.compress(b"2,d\n"),
        "a.gz": gzip.compress(b"a\nd\n"),
    }
    assert batch(tmp_path, files)[0] == {
        "line.json": [(1, first), (1, "d")],
        "indented.json": [(2, "a"), (5, "d")],
        "strings.json": [(2, "a"), (3, "d")],
        "jq.json": [(1, "a"), (4, "d")],
        "a.csv.gz": [(2, "a"), (3, "d")],
        "a.gz": [(1, "a"), (2, "d")],
    }


def test_one_bad_line_fails_alone(tmp_path):
    files = {
        "preamble.jsonl": '{"meta":1,"v":2}\n{"text":"a b"}\n',
        "log.jsonl": '[INFO] started\n{"text":"a b"}\n',
        "array.json": '[{"text": oops},\n{"text":"a b"}]',
        "controls.txt": "\x01\x02\x03\x04\na b\n",
    }
    found, _ = batch(tmp_path, files, code=1)
    assert list(found.values()) == [[(1, None), (2, "a b")]] * 4


def test_a_file_that_is_cut_off_says_so(tmp_path):
    files = {"a.json": '[{"text": "a"},', "a.gz": gzip.compress(b"one\ntwo\n")[:-4]}
    _, err = batch(tmp_path, files, code=1)
    assert "a.json ends inside its JSON array" in err and "a.gz is a gzip file that is cut" in err


def test_colour_codes_are_dropped(tmp_path):
    coloured = "\x1b[32mINFO\x1b[0m started"
    files = {"a.log": f"{coloured}\n{coloured}\n", "a.jsonl": json.dumps({"text": coloured})}
    found, err = batch(tmp_path, files)
    assert [text for texts in found.values() for _, text in texts] == ["INFO started"] * 3
    assert err.count("colour codes") == 2


@pytest.mark.parametrize(
    ("column", "lines"),
    [
        ("text", [b"My title\nid,text\n1,one\n", b"2,two\n"]),
        ("2", [b"1,one\n", b"2,two\n"]),
        ("text", [b'{"text": "one"}\n', b'{"text": "two"}\n']),
        ("text", [b'[{"text": "one"}\n', b',{"text": "two"}]\n']),
    ],
)
def test_each_row_of_a_stream_is_answered_as_it_arrives(column, lines):
    with start(*BATCH, "-", "--column", column) as process:
        for line, text in zip(lines, ["one", "two"], strict=True):
            process.stdin.write(line)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["text"] == text


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.csv", ["ID,text,price", "007, a b ,1.50"]),
        ("a.jsonl", ['{"ID": "007", "text": " a b ", "price": 1.50}']),
    ],
)
def test_several_columns_come_untouched(name, lines):
    wanted = [Column([column]) for column in ("text", "price", "id")]
    (row,) = tables.read_rows(map(Line, [1, 2], lines), name, wanted, pytest.fail)
    assert row.cells == [" a b ", "1.50", "007"] and row.columns == ["text", "price", "ID"]


@given(st.lists(st.text('a"\\,[]{} \n'), min_size=1), st.integers(2, 9))
def test_a_json_array_may_be_cut_into_pieces_anywhere(texts, size):
    line = json.dumps([{"text": text} for text in texts])
    pieces = [
        Line(1, line[place : place + size], partial=place + size < len(line))
        for place in range(0, len(line), size)
    ]
    rows = tables.read_rows(pieces, "a.json", [Column(["text"])], pytest.fail)
    assert [row.cells[0] for row in rows] == texts
