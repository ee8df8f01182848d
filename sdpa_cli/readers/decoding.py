"""From bytes to characters: which encoding a file has, if it is text at all."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from sdpa_cli.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAVE = "Save its text as .txt or .csv"
_NOT_TEXT = (
    (rb"%PDF-", "a PDF. Extract its text first, for example with pdftotext"),
    (rb"PK\x03\x04.*(xl/|spreadsheet)", "a workbook. Save the sheet as CSV"),
    (rb"PK\x03\x04.*(word/|opendocument\.text)", f"a word-processor document. {_SAVE}"),
    (rb"PK\x03\x04", f"a binary file: a workbook, a document or another zip archive. {_SAVE}"),
    (rb"\xd0\xcf\x11\xe0", f"a workbook or document in an old Office format. {_SAVE}"),
    (rb"{\\rtf", f"a rich-text document. {_SAVE}"),
    (rb".{256}\x00ustar", "a binary file: a tar archive. Unpack it, and give the folder"),
    (rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd", "a compressed binary file. Unpack it first"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "a binary file: a picture, not text"),
)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_STRAY = re.compile("[\udc80-\udcff]")  # bytes that weren't valid, as surrogateescape keeps them
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\xc0-\xff]{3}|[\x80-\xff]{5}|\xff\xfe|\xfe\xff"
)


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(
            f"--encoding {encoding} is unknown. Try utf-8, cp1252, cp1251, shift_jis or utf-16."
        ) from None


class FileDecoder:
    """Decodes one file. `remedy` is what its user can do about a wrong guess."""

    def __init__(
        self,
        name: str,
        encoding: str | None,
        announce: Callable[[str], None],
        remedy: str = "name its --encoding",
    ) -> None:
        check_encoding(encoding)
        self.name, self.announce = name, announce
        self._encoding, self._remedy = encoding, remedy
        self._is_western = False

    def characters(self, chunks: Iterable[bytes]) -> Iterator[str]:
        """Bytes that aren't valid stay as lone surrogates, so that only their text fails."""
        chunks = iter(chunks)
        head = b""
        while len(head) < 4 and b"\n" not in head and (more := next(chunks, b"")):
            head += more
        for signature, what in _NOT_TEXT:
            if re.match(signature, head, re.DOTALL):
                raise InputError(f"{self.name} is {what}.")
        self._encoding = self._encoding or self._detect(head[:4096])
        encoding = self._encoding or "utf-8"
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        try:
            for chunk in chain([head], chunks):
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
        except UnicodeError as problem:
            raise InputError(
                f"{self.name} isn't valid {encoding.upper()}. To read it, {self._remedy}."
            ) from problem

    def mend(self, line: str) -> str:
        """A line that isn't UTF-8 is read as Windows-1252, if that gives likely text."""
        if self._encoding or line.isascii():
            return line
        if not _STRAY.search(line):
            if not self._is_western:
                self._encoding = "utf-8"  # proven, so what is invalid later is damage
            return line
        raw = line.encode(errors="surrogateescape")
        if _NOT_WESTERN.search(raw) or not _STRAY.sub("", line).isascii():
            return line
        if not self._is_western:
            self._announce_guess("isn't UTF-8, so it is read as Windows-1252")
            self._is_western = True
        return raw.decode("cp1252")

    def _detect(self, sample: bytes) -> str | None:
        """UTF-16 or UTF-32, or None for an encoding that has ASCII in it."""
        for mark, encoding in _MARKS:
            if sample.startswith(mark):
                return encoding
        if unmarked := _unmarked_utf16(sample):
            self._announce_guess(f"looks like {unmarked.upper()}, and is read so")
            return unmarked
        if _is_binary(sample):
            raise InputError(
                f"{self.name} is a binary file, not text. If it is text, {self._remedy}."
            )
        return None

    def _announce_guess(self, guess: str) -> None:
        self.announce(f"{self.name} {guess}. If that is wrong, {self._remedy}.")


def _unmarked_utf16(sample: bytes) -> str | None:
    """In UTF-16, a zero byte goes with each space, digit and Latin letter."""
    odd, even = sample[1::2].count(0), sample[::2].count(0)
    if max(odd, even) <= max(len(sample) / 20, 1, 8 * min(odd, even)):
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    text = codecs.getincrementaldecoder(encoding)("replace").decode(sample)
    is_likely = "".join(text.split()).rstrip("\x1a").isprintable() and "\ufffd" not in text
    return encoding if is_likely else None


def _is_binary(sample: bytes) -> bool:
    """Many zero bytes, or many control characters among bytes that aren't UTF-8."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample)
    suspects = len(_CONTROL.findall(sample)) if _STRAY.search(text) else sample.count(0)
    return suspects > max(len(sample) / 25, 8)
