"""The prose of Markdown, web pages, subtitles and CoNLL files, without their markup.

Each reader gives blocks: the lines of a paragraph, a cue or a sentence, numbered as in the file.
"""

import html
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import TYPE_CHECKING, Any

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import file_size
from sdpa_cli.options import Split
from sdpa_cli.readers.lines import MAX_TEXT, Line, join_pieces
from sdpa_cli.readers.prose import split_texts
from sdpa_cli.text.words import Words

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_DOCUMENT = 16_000_000  # characters of a format that is parsed whole

Block = list[Line]

_NOT_PROSE = """
    head script style noscript template svg math iframe object video audio canvas pre table
    nav footer aside dialog button select textarea rt rp del s strike
""".split()
_INLINE = """
    a abbr b bdi bdo big br cite code data del dfn em font i img ins kbd label mark nobr q rp rt
    ruby s samp small span strike strong sub sup time tt u var wbr
    script style svg math button
""".split()
_RAISED = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")  # so that 10³ isn't read as 103
_MARKDOWN_LABEL = re.compile(r"^\[![A-Z]+\]|\{#[\w-]+\}$")  # of an alert, or a heading's anchor
_CUE_TIME = re.compile(r"<\d[\d:.]{7,}>")
_CUE_MARKUP = re.compile(
    rf"</?([biuscv]|font|span|ruby|rt|lang)\b[^<>]*>|{_CUE_TIME.pattern}|\{{\\[^}}]*\}}", re.I
)


def document_texts(name: str, suffix: str, pieces: Iterable[Line], split: Split) -> Iterator[Line]:
    """The sentences or paragraphs of a document's prose, or all of it."""
    reader = READERS[suffix]
    blocks = (b for b in reader(name, pieces) if any(c.isalnum() for x in b for c in x.text))
    if reader is _conll and split != "file":
        return chain.from_iterable(blocks)
    if reader is _subtitles and split == "sentence":  # one may run on into the next cue
        return split_texts(chain.from_iterable(blocks), split)
    lines = (line for block in blocks for line in (*block, Line(block[-1].number, "")))
    return split_texts(lines, split)


def default_split(suffix: str) -> Split:
    if suffix not in READERS:
        return "line"
    return "paragraph" if READERS[suffix] is _subtitles else "sentence"


def _whole(name: str, pieces: Iterable[Line]) -> str:
    content = io.StringIO()
    for piece in pieces:
        content.write(piece.text if piece.partial else piece.text + "\n")
        if content.tell() > MAX_DOCUMENT:
            raise InputError(
                f"{name} is over {file_size(MAX_DOCUMENT)}, the limit for such a document. "
                "Split it, or save its text as .txt."
            )
    return content.getvalue()


def _block(first_line: int, text: str) -> Block:
    lines = (Line(n, " ".join(line.split())) for n, line in enumerate(text.split("\n"), first_line))
    return [line for line in lines if line.text]


def _markdown(name: str, pieces: Iterable[Line]) -> Iterator[Block]:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token
    from mdit_py_plugins import admon, dollarmath, footnote, front_matter, tasklists

    source = _whole(name, pieces)
    parser = MarkdownIt().enable(["table", "strikethrough"])
    parser.use(footnote.footnote_plugin, move_to_end=False, inline=False)
    parser.use(tasklists.tasklists_plugin).use(admon.admon_plugin)
    parser.use(dollarmath.dollarmath_plugin).disable("math_inline")  # which would take prices
    if not re.match(r"-+\s*\n\s*\n", source):  # with an empty line after it, --- is a rule
        parser.use(front_matter.front_matter_plugin)
    for opening, token in pairwise([Token("", "", 0), *parser.parse(source)]):
        if token.map and token.type == "html_block":
            yield from _html_blocks(name, token.content, token.map[0])
        elif token.map and token.children and opening.tag not in ("th", "td"):
            yield _block(token.map[0] + 1, _MARKDOWN_LABEL.sub("", _inline_text(token.children)))


def _inline_text(tokens: Sequence["Token"]) -> str:
    text, previous_tag, is_struck = "", "", False
    for token in tokens:
        tag = token.content.lower() if token.type == "html_inline" else token.type
        if tag in ("s_open", "s_close", "<del>", "</del>", "<s>", "</s>"):
            is_struck = tag in ("s_open", "<del>", "<s>")
        elif tag in ("softbreak", "hardbreak"):
            text += "\n"
        elif tag.startswith("<br"):
            text += " "
        elif tag in ("text", "code_inline") and not is_struck and previous_tag != "autolink":
            text += token.content.translate(_RAISED) if previous_tag == "<sup>" else token.content
        previous_tag = "autolink" if tag == "link_open" and token.markup == "autolink" else tag
    return text


def _html(name: str, pieces: Iterable[Line]) -> Iterator[Block]:
    return _html_blocks(name, _whole(name, pieces))


def _html_blocks(name: str, source: str, lines_above: int = 0) -> Iterator[Block]:
    """If a page marks its main content, only that is read."""
    from lxml import etree

    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    try:
        page = etree.fromstring(source.encode(), parser)
    except UnicodeError:
        raise InputError(f"{name} isn't valid UTF-8. Name its --encoding.") from None
    if page is None:  # it has only comments
        return
    main = page.xpath("//main | //*[@role='main']")
    walk = etree.iterwalk(main[0] if main else page, events=("start", "end"))
    text, first_line, line, unseen_breaks = "", 1, 1, 0
    for event, element in walk:
        if element.tag not in _INLINE:
            yield _block(lines_above + first_line, text)
            text = ""
        added = element.tail or ""
        if event == "start":
            unseen_breaks += max(element.sourceline - line, 0)  # those inside tags and comments
            line, added = max(line, element.sourceline), element.text or " " * (element.tag == "br")
            added = added.translate(_RAISED) if element.tag == "sup" else added
            if _is_hidden(element):
                walk.skip_subtree()
                added = ""
        if not text:
            first_line, unseen_breaks = line, 0
        line += added.count("\n")
        if unseen_breaks and " " in added:
            added, unseen_breaks = added.replace(" ", "\n" * unseen_breaks, 1), 0
        text += added


def _is_hidden(element: Any) -> bool:
    """Also true of words struck out, a footnote's number, and the ¶ that links to a heading."""
    if element.tag in _NOT_PROSE or element.get("role") == "navigation":
        return True
    if element.tag == "sup" and element.find("a") is not None:
        return True
    if element.tag == "a" and element.text in ("¶", "#", "§"):
        return True
    is_undisplayed = "display:none" in element.get("style", "").replace(" ", "")
    return (
        is_undisplayed or element.get("hidden") is not None or element.get("aria-hidden") == "true"
    )


def _subtitles(name: str, pieces: Iterable[Line]) -> Iterator[Block]:
    import webvtt

    # Automatic captions may start with a line that holds only a space, which doesn't end the cue.
    source = re.sub(
        r"(-->.*\n) +\n(?=.*\S)(?!.*-->|\d+\s*\n)", "\\1<c></c>\n", _whole(name, pieces)
    )
    lines = [line.strip() for line in source.split("\n")]
    starts = [n for n, (times, text) in enumerate(pairwise(lines), 2) if "-->" in times and text]
    source = "\n".join(lines).strip()
    try:
        cues = webvtt.from_buffer(
            io.StringIO(source), "vtt" if source.startswith("WEBVTT") else "srt"
        ).captions
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError):
        cues = []
    if len(cues) != len(starts) or (source and not any("-->" in line for line in lines)):
        raise InputError(
            f"{name} isn't whole as subtitles: each cue needs a line such as 00:00:01,000 --> "
            "00:00:03,200, and a blank line after its text. Mend it, or use --split line."
        )
    is_rolling, last_line = bool(_CUE_TIME.search(source)), ""
    for start, cue in zip(starts, cues, strict=True):
        block = _block(start, html.unescape(_CUE_MARKUP.sub("", cue.raw_text)))
        # Captions that roll show the line before them again.
        yield block[1:] if is_rolling and block and block[0].text == last_line else block
        last_line = block[-1].text if block else last_line


def _conll(name: str, pieces: Iterable[Line]) -> Iterator[Block]:
    """A tagger's file has the word in its first column. A treebank has a number before it."""
    import conllu

    for is_filled, group in groupby(join_pieces(pieces, MAX_TEXT), lambda x: bool(x.text.strip())):
        lines, size = [], 0
        for line in group if is_filled else ():
            if line.partial or (size := size + len(line.text)) > MAX_TEXT:
                raise InputError(
                    f"The sentence at line {line.number} of {name} is over 1 MB. "
                    "An empty line ends each."
                )
            if not re.match(r"-DOCSTART-|# [^\t]*=|# (new|sent)|#begin|#end", line.text):
                lines.append(line)
        words = [line.text.split()[0] for line in lines]
        if any(re.match(r"1(-\d+)?(\t[^\t]*){5}", line.text) for line in lines):
            try:
                (tokens,) = conllu.parse("\n".join(line.text for line in lines), ["id", "form"])
                words = [token["form"] for token in tokens if isinstance(token["id"], int)]
            except (conllu.exceptions.ParseException, KeyError) as error:
                raise InputError(
                    f"The sentence at line {lines[0].number} of {name} isn't CoNLL-U: {error}"
                ) from None
        if words:
            yield [Line(lines[0].number, Words(words))]


READERS: dict[str, Callable[[str, Iterable[Line]], Iterator[Block]]] = {
    **dict.fromkeys([".md", ".markdown"], _markdown),
    **dict.fromkeys([".html", ".htm", ".xhtml"], _html),
    **dict.fromkeys([".srt", ".vtt"], _subtitles),
    **dict.fromkeys([".conll", ".conllu"], _conll),
}
