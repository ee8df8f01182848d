"""Marian's tokenizer: a SentencePiece model for each language, and one list of ids for both.

As in transformers, SentencePiece itself cuts the text, and each piece is then looked up by name.
"""

import json
import re
from collections.abc import Iterator
from operator import index
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models

from sdpa_cli.text.assembly import add_tokens, with_ids
from sdpa_cli.text.conventions import Conventions
from sdpa_cli.text.overrides import SPACE
from sdpa_cli.text.spm_file import open_cutter
from sdpa_cli.types import Span

_LANGUAGE = re.compile(r">>.*?<<", re.DOTALL)  # such as >>fra<<, which asks for French


class Bilingual:
    def __init__(self, folder: Path, conventions: Conventions) -> None:
        self._source, self._target = (
            open_cutter(folder / f"{s}.spm") for s in ("source", "target")
        )
        ids = _read_ids(folder / "vocab.json")
        unknown, end = (conventions.token(role) or role for role in ("unk_token", "eos_token"))
        self.vocabulary = tokenizers.Tokenizer(models.WordLevel(ids, unknown))
        self.vocabulary.decoder = decoders.Metaspace(SPACE)
        (_, self._unknown), (_, self.end) = with_ids(self.vocabulary, [unknown, end])
        add_tokens(self.vocabulary, conventions)
        added = [token.content for token in self.vocabulary.get_added_tokens_decoder().values()]
        self._added = re.compile("|".join(map(re.escape, sorted(added, key=len, reverse=True))))

    def cut(self, text: str, is_target: bool) -> list[tuple[int, Span]]:
        """Each token's id and span."""
        found = []
        for piece, span in self._pieces(text, self._target if is_target else self._source):
            number = self.vocabulary.token_to_id(piece)
            found.append((self._unknown if number is None else number, span))
        return found

    def _pieces(self, text: str, cutter: Any) -> Iterator[tuple[str, Span]]:
        start = 0
        for added in self._added.finditer(text):
            yield from _between(text, start, added.start(), cutter)
            yield added[0], added.span()
            start = added.end()
        yield from _between(text, start, len(text), cutter)


def _read_ids(file: Path) -> dict[str, int]:
    try:
        return {piece: index(number) for piece, number in json.loads(file.read_bytes()).items()}
    except (ValueError, TypeError, AttributeError):
        raise ValueError(f"{file.name} isn't a JSON object of pieces and their ids") from None


def _between(text: str, start: int, end: int, cutter: Any) -> Iterator[tuple[str, Span]]:
    """The pieces of a stretch that has no added token."""
    if language := _LANGUAGE.match(text, start, end):
        yield language[0], language.span()
        start = language.end()
    found = cutter.encode_as_offset_mapping(text[start:end])
    for piece, (first, last) in zip(found["pieces"], found["offsets"], strict=True):
        yield piece, (start + first, start + last)
