"""A text file gives the same texts in any encoding, and is split as asked."""

import io
import subprocess
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdpa_cli.readers.lines import Line
from sdpa_cli.readers.prose import split_texts
from tests.support import BERT, environment, refused, sdpa

BATCH = "batch", "--json", "-m", "textbook", "--jobs", 1
LINES = ["Le café d’ici", "costs 3.5 €, or so"]
CLEAN = "\n".join(LINES) + "\n"


def texts(*arguments, **how):
    return [record.get("text") for record in sdpa(*BATCH, *arguments, **how).records]


def test_encodings_and_line_endings(tmp_path):
    files = {
        "mark.txt": CLEAN.encode("utf-8-sig"),
        "utf16.txt": CLEAN.encode("utf-16"),
        "big-endian.txt": b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        "utf32.txt": CLEAN.encode("utf-32"),
        "unmarked.txt": CLEAN.encode("utf-16-le"),
        "windows.txt": CLEAN.encode("cp1252"),
        "late.txt": (" " * 200_000 + CLEAN).encode("cp1252"),
        "split-character.txt": (" " * (65_536 - 7) + CLEAN).encode(),  # é spans two reads
        "crlf.txt": CLEAN.replace("\n", "\r\n").encode(),
        "cr.txt": CLEAN.replace("\n", "\r").encode(),
        "padded.txt": CLEAN.replace("\n", "  \t\n\n \n\f").encode(),
        "unended.txt": CLEAN.strip().encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    run = sdpa(*BATCH, *files, "-", stdin=files["utf16.txt"], cwd=tmp_path)
    assert [record["text"] for record in run.records] == LINES * (len(files) + 1)
    assert [line.split(". ")[0] for line in run.err.splitlines() if "--encoding" in line] == [
        "sdpa: unmarked.txt isn't UTF-8, and is read as UTF-16-LE",
        "sdpa: windows.txt isn't UTF-8, and is read as Windows-1252",
        "sdpa: late.txt isn't UTF-8, and is read as Windows-1252",
    ]


def test_a_damaged_line_of_utf8_fails_alone():
    content = CLEAN.encode() + b"caf\xe9\n" + CLEAN.encode()
    assert texts("-", stdin=content, code=1) == [*LINES, None, *LINES]


def test_c1_characters_are_kept_and_end_no_line():
    assert texts("-", stdin="so\x85 dull\nso \x96 good\n") == ["so\x85 dull", "so \x96 good"]


def test_another_code_page_is_not_guessed():
    content = "Кошка спит\n".encode("cp1251")
    assert "--encoding" in sdpa(*BATCH, "-", stdin=content, code=1).err
    assert texts("-", "--encoding", "cp1251", stdin=content) == ["Кошка спит"]
    assert "unknown" in refused(*BATCH, "-", "--encoding", "klingon", stdin=content)


def test_utf8_needs_no_detection_library():
    command = [sys.executable, "-X", "importtime", "-m", "sdpa_cli", "show", "-m", BERT]
    done = subprocess.run(
        command, input="\ufeffa café".encode(), capture_output=True, env=environment()
    )
    assert done.returncode == 0 and b"sdpa_cli.readers.lines" in done.stderr
    assert b"chardet" not in done.stderr and b"filetype" not in done.stderr


def test_a_line_ending_split_between_two_reads(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a" + b" " * 65_534 + b"\r\nb\r\n")
    records = sdpa(*BATCH, tmp_path / "a.txt").records
    assert [record["source"]["line"] for record in records] == [1, 2]


def test_a_file_that_is_not_text_is_named(tmp_path):
    with zipfile.ZipFile(workbook := io.BytesIO(), "w") as archive:
        for member in ("[Content_Types].xml", "_rels/.rels", "xl/workbook.xml"):
            archive.writestr(member, "<a/>")
    files = {
        "a.txt": (b"%PDF-1.4\n", "a PDF"),
        "b.csv": (workbook.getvalue(), "a workbook"),
        "c.txt": (b"{\\rtf1 a fox}", "a word-processor document"),
        "d.txt": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(40), "a binary file (.png)"),
        "e.txt": (bytes(range(256)) * 4, "a binary file, not text"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    message = refused("batch", *files, "-m", "textbook", cwd=tmp_path)
    for name, (_, kind) in files.items():
        assert f"{name} is {kind}" in message
    assert not (tmp_path / "sdpa-out").exists()
    assert "empty" in refused(*BATCH, "-", stdin="\n \n")
    assert texts("-", stdin="BMW starts like a bitmap") == ["BMW starts like a bitmap"]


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
    (tmp_path / "a.txt").write_text(
        "".join(f"It is {n}.{' ' * 10_000}" for n in range(300)), "utf-8"
    )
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


@pytest.mark.parametrize(
    ("wrapped", "joined"),
    [("ພາສາ\nລາວ", "ພາສາລາວ"), ("猫が\n寝た", "猫が寝た"), ("猫\ncat", "猫 cat"), ("é\nà", "é à")],
)
def test_wrapped_lines_are_joined_by_a_space_only_in_scripts_that_have_spaces(wrapped, joined):
    run = sdpa("batch", "-", "--split", "paragraph", "-m", "textbook", "--json", stdin=wrapped)
    assert run.json["text"] == joined
