"""Markdown, web pages, subtitles and CoNLL give their prose, with the line on which it starts."""

import textwrap

import pytest

from tests.benchmarks.measure import sentences
from tests.readers.test_tables import BATCH, batch, run_batch
from tests.support import ROOT, manifest, refused, sdpa

MARKDOWN = """---
title: Notes
---
Foxes
=====

A fox [jumps](https://example.com/a.html) over
the **lazy** dog.[^1] It runs `fast`<br>home &amp; sleeps.

- [x] Feed it
- ![A photo](fox.png)

```sh
feed --fox
```

| a | b |
|---|---|
| one | two |

<p align="center"><b>Be kind</b></p>

> Who said so? <https://example.com>

[^1]: Or so they say.
"""
PAGE = """<!doctype html><title>Site</title><style>p { color: red }</style>
<nav><ul><li>Home<li>About</ul></nav>
<main><h1>Foxes<a href="#foxes">¶</a></h1>
<!-- one
two -->
<p>A fox <a
href="a.html">jumps</a> over
the <b>lazy</b> dog.<sup><a href="#n">[1]</a></sup> It runs<br>home &amp; sleeps.
<p hidden>Secret
<pre>feed
--fox</pre><table><tr><td>one</table><script>var a = "<p>b</p>"</script>
<ul><li>Feed it<li>Be kind</ul></main><footer>© Foxes</footer>
"""
SRT = """1
00:00:01,000 --> 00:00:03,200
{\\an8}<i>We made it</i>
home

2
00:00:03,400 --> 00:00:06,000
in 1984. Good.
"""
VTT = """WEBVTT

NOTE not a cue

intro
00:01.000 --> 00:03.000 align:start
<v Bob>Tom &amp; Jerry<00:00:02.000> ran
"""
TREEBANK = "# text = Don't go.\n" + "".join(
    f"{index}\t{word}" + "\t_" * 8 + "\n"
    for index, word in [("1-2", "Don't"), (1, "Do"), (2, "n't"), (3, "go"), ("3.1", "x"), (4, ".")]
)
TAGGED = "-DOCSTART- -X- O\n\nU.S. NNP B-LOC\n# # O\n1 CD O\n\n1\tO\nwon\tO\n"
FILES = {"a.md": MARKDOWN, "a.html": PAGE, "a.srt": SRT, "a.vtt": VTT}
FILES |= {"a.conllu": TREEBANK, "a.conll": TAGGED}
FOX = "A fox jumps over the lazy dog."
TEXTS = {
    "a.md": [
        *[(4, "Foxes"), (7, FOX), (8, "It runs fast home & sleeps."), (10, "Feed it")],
        *[(21, "Be kind"), (23, "Who said so?"), (25, "Or so they say.")],
    ],
    "a.html": [
        *[(3, "Foxes"), (6, FOX), (8, "It runs home & sleeps."), (12, "Feed it"), (12, "Be kind")]
    ],
    "a.srt": [(3, "We made it home"), (8, "in 1984. Good.")],
    "a.vtt": [(7, "Tom & Jerry ran")],
    "a.conllu": [(2, "Do n't go .")],
    "a.conll": [(3, "U.S. # 1"), (7, "1 won")],
}


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")]
)
def test_a_document_gives_its_prose(tmp_path, save):
    assert batch(tmp_path, {name: save(text) for name, text in FILES.items()})[0] == TEXTS


TIMES = "00:00:0{}.000 --> 00:00:09.000\n"
ROLLING = [" \nhi<00:00:00.500><c> all</c>", "hi all\n ", "hi all\nand<00:00:03.500><c> bye</c>"]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n<i>x < 5, y > 3</i>", ["x < 5, y > 3"]),
        (
            "a.vtt",
            "WEBVTT" + "".join(f"\n\n{TIMES.format(n)}{cue}" for n, cue in enumerate(ROLLING)),
            ["hi all", "and bye"],
        ),
        ("a.html", "<p>It is <del>9</del> 10<sup>-6</sup>", ["It is 10⁻⁶"]),
        ("a.md", "It is ~~9~~ 10<sup>3</sup>, $5 or $6", ["It is 10³, $5 or $6"]),
        ("a.md", "---\n\nFirst\n\n---\n\nSecond", ["First", "Second"]),
        ("a.md", "# End {#end}\n> [!NOTE]\n> Mind it\n\n$$ x = 1 $$\n", ["End", "Mind it"]),
    ],
)
def test_markup_neither_takes_words_nor_makes_them(tmp_path, name, content, texts):
    assert [text for _, text in batch(tmp_path, {name: content})[0][name]] == texts


def test_a_taggers_words_stay_whole(tmp_path):
    assert run_batch(tmp_path, {"a.conll": TAGGED}).records[0]["queries"] == ["U.S.", "#", "1"]


def test_split_acts_on_the_prose_except_by_line(tmp_path):
    def texts(name, split):
        return batch(tmp_path, {name: FILES[name]}, "--split", split)[0][name]

    assert texts("a.md", "paragraph")[1] == (7, f"{FOX} It runs fast home & sleeps.")
    assert texts("a.srt", "sentence") == [(3, "We made it home in 1984."), (8, "Good.")]
    assert texts("a.conll", "file") == [(3, "U.S. # 1\n\n1 won")]
    assert texts("a.md", "line")[0] == (1, "---")


def test_a_damaged_document_fails_alone(tmp_path):
    files = {"a.srt": SRT.replace("00:00:03,400", "3"), "b.srt": "No cues\n", "a.vtt": VTT}
    files |= {"a.md": "a " * 8_000_001, "a.conllu": TREEBANK.replace("3\tgo", "x\tgo")}
    found, err = batch(tmp_path, files, code=1)
    assert found == dict.fromkeys(files, [(0, None)]) | {"a.vtt": TEXTS["a.vtt"]}
    assert err.count("isn't whole as subtitles") == 2
    assert "a.md is over 16.0 MB" in err and "a.conllu isn't CoNLL-U" in err


def test_a_document_with_no_prose_is_named(tmp_path):
    (tmp_path / "a.html").write_text("<table><tr><td>one</table>")
    assert "a.html has no prose" in refused(*BATCH, tmp_path)


def test_a_pdf_is_refused_with_the_pipe_that_converts_it(tmp_path):
    (tmp_path / "my paper.pdf").write_bytes(b"%PDF-1.4\n")
    (tmp_path / "a.docx").write_bytes(b"PK\x03\x04" + bytes(60))
    message = refused(*BATCH, "my paper.pdf", "a.docx", cwd=tmp_path)
    assert 'pdftotext "my paper.pdf" - | sdpa batch - --split sentence' in message
    assert "pandoc a.docx -t plain | sdpa batch - --split sentence" in message


def test_only_wrapped_prose_gets_the_notice(tmp_path):
    listed = sentences(60)
    bare = [text.lower().rstrip(".:;?") for text in listed]
    files = {f"wrapped-{n}.txt": textwrap.fill(" ".join(listed[:9]), n) for n in (50, 72, 100)}
    files |= {"list.txt": "\n".join(listed), "bare.txt": "\n".join(["Now this. Then", *bare])}
    _, err = batch(tmp_path, files)
    noted = [line.split()[1] for line in err.splitlines() if "--split sentence" in line]
    assert noted == list(files)[:3]
    assert "wrapped" not in batch(tmp_path, files, "--split", "line")[1]


def test_a_folder_of_documents_with_their_pictures(tmp_path):
    (tmp_path / "logo.png").write_bytes(b"\x89PNG\r\n")
    (tmp_path / "a.md").write_bytes((ROOT / "sample_texts/attention.md").read_bytes())
    run = sdpa("batch", tmp_path, "-m", "textbook", "-f", "json", "-o", tmp_path / "out")
    texts = [line["text"] for line in manifest(tmp_path / "out")]
    assert len(texts) == 10 and "are skipped: 1." in run.err
    assert not any(set(text) & set("`|*#[") for text in texts)
