"""A file as people save it gives the same texts as a clean one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdpa_cli.readers.texts import split_texts
from sdpa_cli.readers.lines import Line
from tests.support import refused, sdpa

BATCH = "batch", "--json", "-m", "textbook"
LINES = ["Le café d’ici", "costs 3.5 €, or so"]
CLEAN = "\n".join(LINES) + "\n"


def texts(path, *options, **how):
    return [record["text"] for record in sdpa(*BATCH, path, *options, **how).records]


@pytest.mark.parametrize(
    ("content", "announced"),
    [
        (CLEAN.encode("utf-8-sig"), None),
        (CLEAN.encode("utf-16"), None),
        (b"\xfe\xff" + CLEAN.encode("utf-16-be"), None),
        (CLEAN.encode("utf-32"), None),
        (CLEAN.encode("utf-16-le"), "UTF-16-LE"),
        (CLEAN.encode("cp1252"), "Windows-1252"),
        (CLEAN.replace("\n", "\r\n").encode(), None),
        (CLEAN.replace("\n", "\r").encode(), None),
        (CLEAN.replace("\n", "  \t\n\n \n\f").encode(), None),
        (CLEAN.strip().encode(), None),
    ],
)
def test_text_files(content, announced, tmp_path):
    (tmp_path / "a.txt").write_bytes(content)
    for run in (sdpa(*BATCH, tmp_path / "a.txt"), sdpa(*BATCH, "-", stdin=content)):
        assert [record["text"] for record in run.records] == LINES
        assert ("--encoding" in run.err) == bool(announced) and (announced or "") in run.err


def test_another_code_page_is_not_guessed():
    content = "Кошка спит\n".encode("cp1251")
    assert "--encoding" in sdpa(*BATCH, "-", stdin=content, code=1).err
    assert texts("-", "--encoding", "cp1251", stdin=content) == ["Кошка спит"]
    assert "unknown" in refused(*BATCH, "-", "--encoding", "klingon", stdin=content)


def test_a_line_ending_split_between_two_reads(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a" + b" " * 65_534 + b"\r\nb\r\n")
    assert [record["source"]["line"] for record in sdpa(*BATCH, tmp_path / "a.txt").records] == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"%PDF-1.4\n", "a PDF"),
        (b"PK\x03\x04\x00xl/workbook.xml", "a workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "workbook"),
        (bytes(range(256)) * 4, "binary"),
        (b"\n \n", "empty"),
    ],
    ids=["pdf", "xlsx", "xls", "binary", "blank"],
)
def test_what_is_not_text_is_named(content, said, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    assert said in refused("batch", "a.csv", "-m", "textbook", cwd=tmp_path)
    assert said in refused(*BATCH, "-", stdin=content)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


ROWS = ["one, two", 'say "hi"; bye']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text\n1,"one, two"\n2,"say ""hi""; bye"\n'),
        ("a.csv", '\ufeffID;Sentence\r\n1;one, two\r\n;\r\n2;"say ""hi""; bye"\r\n'),
        ("a.csv", 'My export, 2024\n\nid, TEXT \n1, "one, two" \n2, "say ""hi""; bye"\n'),
        ("a.csv", 'sep=|\nid|text\n1|one, two\n2|say "hi"; bye\n'),
        ("a.csv", 'review\none, two\n"say ""hi""; bye"\n'),
        ("a.csv", '```\ntext\none, two\nsay "hi"; bye\n```\n'),
        ("a.tsv", 'text\tid\none, two\t1\nsay "hi"; bye\t2\n'),
        ("a.jsonl", '{"id": 1, "Text": "one, two"}\n\n{"Text": "say \\"hi\\"; bye"}\n'),
        ("a.jsonl", '{"body": "one, two"}\n{"body": "say \\"hi\\"; bye"}\n'),
    ],
)
def test_tables(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert texts(tmp_path / name) == ROWS


def test_a_lone_column_never_loses_a_line_silently(tmp_path):
    (tmp_path / "a.csv").write_text("the first sentence\nanother\n")
    assert texts(tmp_path / "a.csv") == ["the first sentence", "another"]
    (tmp_path / "a.csv").write_text("first\nanother\n")
    assert '"first" is taken as the name' in sdpa(*BATCH, tmp_path / "a.csv").err


def test_quoted_newlines_and_stray_quotes(tmp_path):
    (tmp_path / "a.tsv").write_text(
        'id\ttext\n1\t"two\nlines"\n2\t"Stop" he said\n3\t"open\n4\tlast\n'
    )
    records = sdpa(*BATCH, tmp_path / "a.tsv").records
    found = [(record["source"]["line"], record["text"]) for record in records]
    assert found == [(2, "two\nlines"), (4, '"Stop" he said'), (5, '"open'), (6, "last")]


def test_naming_the_column(tmp_path):
    content = "id,title,body\n1,a,b\n"
    (tmp_path / "a.csv").write_text(content)
    assert '"id", "title", "body"' in refused(*BATCH, tmp_path / "a.csv")
    assert '"id", "title", "body"' in refused(*BATCH, tmp_path / "a.csv", "--column", "bdy")
    assert texts(tmp_path / "a.csv", "--column", "BODY") == ["b"]
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n')
    assert '"id"' in refused(*BATCH, tmp_path / "a.jsonl")
    assert texts("-", "--column", "title", stdin=content) == ["a"]
    assert texts("-", "--column", "b", stdin='{"a": "x", "b": "y"}\n') == ["y"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text\n1,x,y\n2,\n3,fine\n"),
        ("a.jsonl", '\n{"text": [1]}\n{"text\n{"text": "fine"}\n'),
    ],
)
def test_a_bad_row_fails_alone(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    run = sdpa(*BATCH, name, cwd=tmp_path, code=1)
    assert [record.get("text") for record in run.records] == [None, None, "fine"]
    assert f"{name}:2: " in run.err and f"{name}:3: " in run.err


PROSE = """Dr. Smith paid 3.5 dollars for it, e.g. at
J. R. Ewing's shop. "Why?" she asked. Nobody
knew!

猫在看。狗
在睡。
"""


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (
            "sentence",
            [
                (1, "Dr. Smith paid 3.5 dollars for it, e.g. at J. R. Ewing's shop."),
                (2, '"Why?" she asked.'),
                (2, "Nobody knew!"),
                (5, "猫在看。"),
                (5, "狗在睡。"),
            ],
        ),
        ("paragraph", [(1, " ".join(PROSE.splitlines()[:3])), (5, "猫在看。狗在睡。")]),
        ("file", [(1, PROSE.strip())]),
    ],
)
def test_split(how, expected):
    records = sdpa(*BATCH, "-", "--split", how, stdin=PROSE).records
    assert [(record["source"]["line"], record["text"]) for record in records] == expected


def test_sentences_with_no_capitals():
    expected = [
        "i went home.",
        "it was late, 11 p.m. or so.",
        "we had tea, cake etc. and... slept!",
        'he said "why?" and left.',
        "They sell it at Yahoo! and in 5 lbf. packs.",
    ]
    assert texts("-", "--split", "sentence", stdin=" ".join(expected)) == expected


def test_a_line_of_several_megabytes_loses_no_sentence(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"It is {n}.{' ' * 10_000}" for n in range(300)))
    assert texts(tmp_path / "a.txt", "--split", "sentence") == [f"It is {n}." for n in range(300)]


@given(
    st.lists(
        st.lists(
            st.sampled_from(["Dr.", "He", "ran.", "3.5", "no!", '"Go."', "-", "1.", "猫。"])
        ).map(" ".join)
    )
)
def test_splitting_loses_nothing_and_knows_its_lines(lines):
    for how in ("line", "sentence", "paragraph", "file"):
        found = list(split_texts((Line(*line) for line in enumerate(lines, 1)), how))
        assert "".join("".join(text.split()) for _, text, _ in found) == "".join(
            "".join(lines).split()
        )
        assert all(text[0] in lines[line - 1] for line, text, _ in found)
