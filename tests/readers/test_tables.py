"""A table gives the same texts however it was saved, and every guess gets a notice."""

import gzip
import json

import openpyxl
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from tests.support import refused, sdpa, start

BATCH = "batch", "--json", "-m", "textbook", "--jobs", 1


def run_batch(folder, files, *options, code=0):
    """Write the files, and read them all in one run."""
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return sdpa(*BATCH, *files, *options, cwd=folder, code=code)


def batch(folder, files, *options, code=0):
    """Each file's list of (line, text), and standard error."""
    run = run_batch(folder, files, *options, code=code)
    found = {name: [] for name in files}
    for record in run.records:
        found[record["source"]["file"]].append((record["source"]["line"], record.get("text")))
    return found, run.err


def test_the_ways_to_save_a_table(tmp_path):
    files = {
        "plain.csv": 'id,text\n1,"one, two"\n2,"say ""hi""; bye"\n',
        "semicolons.csv": '\ufeffID;Sentence\r\n1;one, two\r\n;\r\n2;"say ""hi""; bye"\r\n',
        "titled.csv": 'My export, 2024\n\nid, TEXT \n1, "one, two" \n2, "say ""hi""; bye"\n',
        "hinted.csv": 'sep=|\nid|text\n1|one, two\n2|say "hi"; bye\n',
        "lone.csv": 'review\none, two\n"say ""hi""; bye"\n',
        "fenced.csv": '```\ntext\none, two\nsay "hi"; bye\n```\n',
        "tabs.tsv": 'text\tid\none, two\t1\nsay "hi"; bye\t2\n',
        "capital.jsonl": '{"id": 1, "Text": "one, two"}\n\n{"Text": "say \\"hi\\"; bye"}\n',
        "other-key.jsonl": '{"body": "one, two"}\n{"body": "say \\"hi\\"; bye"}\n',
    }
    found, _ = batch(tmp_path, files)
    texts = {name: [text for _, text in rows] for name, rows in found.items()}
    assert texts == dict.fromkeys(files, ["one, two", 'say "hi"; bye'])


def test_quoted_line_breaks_and_stray_quotes(tmp_path):
    rows = 'id\ttext\n1\t"two\nlines"\n2\t"Stop" he said\n3\t"open\n4\tlast\n'
    found, _ = batch(tmp_path, {"a.tsv": rows})
    assert found["a.tsv"] == [(2, "two\nlines"), (4, '"Stop" he said'), (5, '"open'), (6, "last")]


def test_naming_the_column(tmp_path):
    files = {"a.csv": "id,title,body\n1,a,b\n", "a.jsonl": '\n{"id": 1, "body": "b"}\n'}
    assert batch(tmp_path, files, "--column", "BODY")[0] == dict.fromkeys(files, [(2, "b")])
    message = refused(*BATCH, *files, "--column", "bdy", cwd=tmp_path)
    assert '"id", "title", "body" with --column' in message and '"id", "body" with' in message


def test_a_bad_row_fails_alone(tmp_path):
    files = {
        "a.csv": "id,text\n1,x,y\n2,\n3,fine\n",
        "a.jsonl": '\n{"text": {"a": 1}}\n{"text\n{"text": "fine"}\n',
    }
    found, err = batch(tmp_path, files, code=1)
    assert found == dict.fromkeys(files, [(2, None), (3, None), (4, "fine")])
    assert all(f"{name}:{line}: " in err for name in files for line in (2, 3))


def test_a_cell_that_says_text_is_not_a_header(tmp_path):
    bodies = [
        "1,image,A cat\n2,text,Hello there\n3,video,A dog\n",
        "a,image,A cat\nb,text,Hello there\n",
        '1,image,"A long\ntext\nof a cat"\n2,video,A dog\n',
    ]
    for number, rows in enumerate(bodies):
        (tmp_path / f"{number}.csv").write_text("id,kind,body\n" + rows, "utf-8")
    assert refused(*BATCH, tmp_path).count('"id", "kind", "body"') == 3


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


def test_lines_above_the_header_get_a_notice(tmp_path):
    files = {
        "notes.csv": "Author,Ann\nPlace,Oslo\nid,text\n1,a b\n",
        "title.csv": "Report\ntext\na b\n",
        "plain.csv": "id,text\n1,a b\n",
    }
    found, err = batch(tmp_path, files)
    assert list(found.values()) == [[(4, "a b")], [(3, "a b")], [(2, "a b")]]
    assert "skips 2 lines" in err and "skips 1 line " in err and "plain.csv" not in err


def test_two_stray_quotes(tmp_path):
    rows = 'id,text\n1,"Hello there\n2,second row\n3,he said goodbye"\n4,last row\n'
    found, err = batch(tmp_path, {"a.tsv": rows.replace(",", "\t"), "a.csv": rows})
    texts = ['"Hello there', "second row", 'he said goodbye"', "last row"]
    assert found["a.tsv"] == list(enumerate(texts, 2))
    assert "In a.tsv, the quote on line 2 is read as part of its text" in err
    # With commas this is just how a cell of three lines is saved.
    assert found["a.csv"] == [(2, "Hello there\n2,second row\n3,he said goodbye"), (5, "last row")]
    assert "In a.csv, the quote on line 2 makes one row of 3 lines" in err
    files = {
        "words.csv": 'kind,text\na,"Hello\nb,one, two\nc,bye"\n',
        "lone.csv": 'text\n"Hello\nsecond row\nbye"\n',
        "sound.csv": 'kind,text\na,"Hello\nagain"\n',
    }
    _, err = batch(tmp_path, files)
    assert err.count("makes one row of 3 lines") == 2 and "sound.csv" not in err


def test_a_text_file_is_a_table_if_it_has_the_column(tmp_path):
    files = {
        "table.txt": "id,text\n1,a b\n",
        "records.txt": '{"text": "a b"}\n',
        "notes.txt": "A call, text, or email\nwill do\n",
    }
    found, err = batch(tmp_path, files, "--column", "text")
    assert found["table.txt"] == [(2, "a b")] and found["records.txt"] == [(1, "a b")]
    assert found["notes.txt"] == [(1, "A call, text, or email"), (2, "will do")]
    assert "notes.txt is read as prose" in err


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
        "short.jsonl": '{"text": "a",\n{"text":"a b"}',
        "controls.txt": "\x01\x02\x03\x04\na b\n",
    }
    found, _ = batch(tmp_path, files, code=1)
    assert list(found.values()) == [[(1, None), (2, "a b")]] * 4


def test_a_damaged_file_says_so(tmp_path):
    files = {"a.json": '[{"text": "a"},', "a.gz": gzip.compress(b"one\ntwo\n")[:-4]}
    files["b.json"] = '[{"text": "a"},\n{"text":\noops},\n{"text": "b"}]'
    _, err = batch(tmp_path, files, code=1)
    assert "Line 3 of b.json isn't valid JSON" in err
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


def test_kept_cells_stay_as_written_but_for_padding(tmp_path):
    files = {
        "a.csv": 'ID, text, price\n007, the dog ran, 1.50\n007, "the dog, sat", 1.50\n',
        "a.jsonl": '{"ID": "007", "text": "a b", "price": 1.50}',
    }
    records = run_batch(tmp_path, files, "--keep", "id,price").records
    assert [record["text"] for record in records] == ["the dog ran", "the dog, sat", "a b"]
    assert [r["source"]["columns"] for r in records] == [{"id": "007", "price": "1.50"}] * 3


def test_quotes_escaped_with_backslashes(tmp_path):
    rows = [r'"4_1"|"A \"hit\", they say."', r'"4_2"|"Called \"dull\""', r'"4_3"|"In C:\new\"']
    content = "\n".join(["id|text", *rows])
    files = {"a.tsv": content.replace("|", "\t"), "a.csv": content.replace("|", ",")}
    records = run_batch(tmp_path, files, "--keep", "id").records
    assert [(record["source"]["columns"]["id"], record["text"]) for record in records] == [
        ("4_1", 'A "hit", they say.'),
        ("4_2", 'Called "dull"'),
        ("4_3", "In C:\\new\\"),
    ] * 2


def test_row_names_from_r_and_pandas(tmp_path):
    files = {
        "r.tsv": '"text"\t"label"\n"1"\t"a b"\t"pos"\n"2"\t"c d"\t"neg"\n',
        "unquoted.tsv": "label\ttext\n7\tpos\ta b\n9\tneg\tc d\n",
        "lone.tsv": '"review"\n"1"\t"a b"\n"2"\t"c d"\n',
        "pandas.csv": pd.DataFrame({"review": ["a b", "c d"]}).to_csv(),
    }
    found, err = batch(tmp_path, files)
    assert found == dict.fromkeys(files, [(2, "a b"), (3, "c d")])
    assert all(f"In {name}, " in err for name in files)


def test_a_cell_of_too_many_lines_is_refused_once(tmp_path):
    files = {
        f"{count}.csv": 'id,text\n1,"' + "\n".join(["a"] * count) + '"\n2,last\n'
        for count in (1000, 1001)
    }
    found, err = batch(tmp_path, files, "--focus", "@0", code=1)
    assert found["1000.csv"] == [(2, "\n".join(["a"] * 1000)), (1002, "last")]
    assert found["1001.csv"] == [(2, None), (1003, "last")] and "at most 1,000 lines" in err


def test_a_quote_that_never_closes_loses_no_row(tmp_path):
    found, _ = batch(tmp_path, {"a.csv": 'id,text\n1,"open' + "\n" * 2000 + "2,last\n"})
    assert found["a.csv"] == [(2, '"open'), (2002, "last")]


@pytest.mark.parametrize("layout", [{}, {"indent": 1}, {"separators": (",\n", ":")}])
def test_nested_texts_are_listed_in_one_message(layout, tmp_path):
    document = {"version": "2", "data": [{"id": "a", "pages": [{"body": "The fox slept."}]}]}
    (tmp_path / "a.json").write_text(json.dumps(document, **layout))
    message = refused(*BATCH, tmp_path / "a.json")
    assert "texts at .data[].pages[].body, .data[].id." in message and "valid" not in message


def test_a_json_array_on_one_long_line(tmp_path):
    texts = [f'{number} "a", [b]\\' for number in range(40)]
    records = [{"padding": '"\\' * 30_000, "text": text} for text in texts]
    found, _ = batch(tmp_path, {"a.json": json.dumps(records)})
    assert found["a.json"] == [(1, text) for text in texts]


def test_a_number_of_thousands_of_digits_in_a_kept_list_keeps_its_digits():
    row = '{"text": "a fox", "k": [' + "1" * 5000 + "]}"
    run = sdpa("batch", "-", "--keep", "k", "-m", "textbook", "--json", stdin=row)
    assert "1" * 5000 in run.json["source"]["columns"]["k"]


def test_a_row_that_does_not_fit_its_header_never_shifts(tmp_path):
    files = {
        "short.csv": "id,text,label\ndull film,0\n2,fine,1\n",
        "long.csv": "text,label,note\nGreat, really,1,\nfine,0,\n",
    }
    found, err = batch(tmp_path, files, code=1)
    assert found == dict.fromkeys(files, [(2, None), (3, "fine")])
    assert "2 cells and the header has 3" in err and "4 cells and the header has 3" in err


def test_a_backslash_stays_beside_escaped_quotes(tmp_path):
    found, _ = batch(tmp_path, {"a.csv": 'text,n\n"say \\"hi\\" C:\\temp",0\n'})
    assert found["a.csv"] == [(2, 'say "hi" C:\\temp')]


def test_what_a_spreadsheet_has_around_its_data(tmp_path):
    files = {
        "title.csv": "Text,,\n,,\nid,text,n\n1,a b,1\n2,c d,0\n",
        "notes.csv": "Survey,,\nExported,,March\nid,text,n\n1,a b,1\n2,c d,0\n",
        "total.csv": "\n\ntext,n\na b,1\nc d,0\ntext,n\nTotal,1\n",
    }
    found, err = batch(tmp_path, files)
    assert found == dict.fromkeys(files, [(4, "a b"), (5, "c d")])
    assert "repeats the header" in err and 'a last row that says "Total"' in err
    found, _ = batch(tmp_path, {"a.csv": "text,n\ntotal,1\npartial,0\n"})
    assert found["a.csv"] == [(2, "total"), (3, "partial")]
    (tmp_path / "a.csv").write_text(files["notes.csv"].replace("text", "comment"), "utf-8")
    assert '"id", "comment", "n"' in refused(*BATCH, tmp_path / "a.csv")


def test_json_of_columns_and_of_word_lists(tmp_path):
    files = {
        "columns.json": '{"text": ["a b", "c d"], "label": [1, 0]}',
        "words.jsonl": '["a", "b"]\n["c", "d"]\n',
        "words.json": '[["a", "b"], ["c", "d"]]',
        "tagged.json": '{"text": ["a", "b"], "tags": [1, 0]}\n{"text": ["c", "d"], "tags": [1, 0]}',
    }
    found, _ = batch(tmp_path, files)
    assert [[text for _, text in rows] for rows in found.values()] == [["a b", "c d"]] * 4


def test_a_key_does_not_reach_the_shell(tmp_path):
    (tmp_path / "a.json").write_text('{"d": [{"it\'s $(x)": "a fox"}]}')
    assert refused(*BATCH, tmp_path / "a.json").endswith("Extract them first, with jq.\n")


def test_the_encoding_of_a_mixed_file_is_named(tmp_path):
    found, err = batch(tmp_path, {"a.csv": b"text\ncaf\xe9 one\n" + "a café\n".encode()})
    assert found["a.csv"][0] == (2, "café one") and "Windows-1252" in err


def test_the_visible_sheet_that_has_the_columns_is_read_with_its_merged_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this workbook"])
    for name, texts in {"old": ["draft"], "new": ["a b", "c d", "e f"]}.items():
        sheet = workbook.create_sheet(name)
        for row in [("text", "label"), *((text, len(texts)) for text in texts)]:
            sheet.append([None, *row])
    workbook["old"].sheet_state = "hidden"
    sheet.merge_cells("C2:C3")
    sheet["C4"] = None
    workbook.save(path := tmp_path / "a.xlsx")
    records = sdpa(*BATCH, path, "--keep", "label").records
    found = [(one["text"], one["source"]["columns"]["label"]) for one in records]
    assert found == [("a b", "3"), ("c d", "3"), ("e f", "")]
    assert sdpa(*BATCH, path).records[0]["text"] == "a b"
    sheet["Z1048576"] = "stray"
    workbook.save(path)
    assert "reaches to the cell Z1048576" in refused(*BATCH, path)
    assert sdpa(*BATCH, path, "--sheet", "old").json["text"] == "draft"


def test_parquet_gives_the_columns_that_are_used(tmp_path):
    late = pyarrow.array([2**38], pyarrow.timestamp("s"))
    table = pyarrow.table({"text": ["café".encode()], "when": late, "audio": [[0.5] * 4_000_000]})
    parquet.write_table(table, path := tmp_path / "a.parquet")
    record = sdpa(*BATCH, path, "--keep", "when").json
    assert (record["text"], record["source"]["columns"]["when"][:6]) == ("café", "10680-")
