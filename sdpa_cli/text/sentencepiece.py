"""Tokenizers that come as a SentencePiece model, with no tokenizer.json.

The pieces are converted for the `tokenizers` library, as in transformers. SentencePiece's own
encoder would give other ids, and knows no added tokens or class settings. Only Marian uses it.
This module is imported only for such a model, because protobuf is slow to load.
"""

import json
import re
from collections.abc import Iterator
from operator import index
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from sdpa_cli.text.pipeline import (
    SPACE,
    Stages,
    add_tokens,
    class_stages,
    implied_merges,
    post_processor,
    require_id,
    unigram_stages,
)
from sdpa_cli.text.tokenizer_config import GENERIC, UNIGRAM_CLASSES, TokenizerConfig, token_text
from sdpa_cli.types import Span

MAX_SENTINELS = 100_000

Pieces = list[tuple[str, float]]
"""Each piece and its score, in the order of the ids."""

_PIECE = ModelProto.SentencePiece
_LANGUAGE_CODE = re.compile(r">>.*?<<", re.DOTALL)  # such as >>fra<<, which asks for French


def read_proto(file: Path) -> Any:
    """Parse a SentencePiece model. Raises ValueError, or a library's error, if it is damaged."""
    try:
        proto = ModelProto.FromString(file.read_bytes())
    except DecodeError:
        proto = ModelProto()
    # normalizer_spec comes last, and a file that is cut between two pieces parses without it.
    if not proto.pieces or not proto.HasField("normalizer_spec"):
        raise ValueError(f"{file.name} isn't a whole SentencePiece model")
    if charsmap := proto.normalizer_spec.precompiled_charsmap:
        # Each library validates only a part of the table, and would fail later on the other part.
        rules = ModelProto(normalizer_spec=proto.normalizer_spec)
        SentencePieceNormalizer(model_proto=rules.SerializeToString())
        normalizers.Precompiled(charsmap)
    return proto


def from_sentencepiece(file: Path, config: TokenizerConfig) -> Tokenizer:
    proto = read_proto(file)
    backend = Tokenizer(_model(proto, config))
    if config.kind in UNIGRAM_CLASSES:
        table = proto.normalizer_spec.precompiled_charsmap
        charsmap = normalizers.Precompiled(table) if table else None
        backend.normalizer, backend.pre_tokenizer = unigram_stages(config, charsmap)
        backend.decoder = decoders.Metaspace(SPACE)
    else:
        prefix = config.kind == "Llama" and config.settings.get("add_prefix_space") is not False
        backend.normalizer, backend.pre_tokenizer = _space_stages(config, prefix)
        backend.normalizer, backend.pre_tokenizer = class_stages(backend, config)
        steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(prefix))])

    unsplit = dict.fromkeys(_of_type(proto, _PIECE.CONTROL) + _sentinels(config), True)
    if proto.trainer_spec.model_type == TrainerSpec.BPE:  # a unigram model finds these by score
        unsplit |= dict.fromkeys(_of_type(proto, _PIECE.USER_DEFINED), False)
    backend.add_tokens(
        [
            AddedToken(piece, normalized=False, special=is_special)
            for piece, is_special in unsplit.items()
            if backend.token_to_id(piece) is not None
        ]
    )
    add_tokens(backend, config)
    # DeBERTa's [MASK] isn't among its pieces, and takes the next id.
    defaults = dict.fromkeys(config.default_tokens.values())
    backend.add_special_tokens([token for token in defaults if backend.token_to_id(token) is None])
    backend.post_processor = post_processor(backend, config)
    return backend


def _of_type(proto: Any, piece_type: int) -> list[str]:
    return [piece.piece for piece in proto.pieces if piece.type == piece_type]


def _space_stages(config: TokenizerConfig, prefix: bool) -> Stages:
    """Replace spaces with the marker. With `prefix`, also put one in front of the text."""
    replace = normalizers.Replace(" ", SPACE)
    if not prefix:
        return replace, None
    if config.settings.get("legacy") is False:
        return None, pre_tokenizers.Metaspace(SPACE, "first", split=False)
    return normalizers.Sequence([normalizers.Prepend(SPACE), replace]), None


def _model(proto: Any, config: TokenizerConfig) -> models.Model:
    """The vocabulary, as a unigram or a BPE model."""
    algorithm = proto.trainer_spec.model_type
    if algorithm not in (TrainerSpec.UNIGRAM, TrainerSpec.BPE):
        raise ValueError("it is neither a unigram nor a BPE model")
    if len(unknowns := _of_type(proto, _PIECE.UNKNOWN)) != 1:
        raise ValueError("it has no single piece for unknown text")
    pieces = _vocabulary([(piece.piece, piece.score) for piece in proto.pieces], config)
    ids = {piece: token_id for token_id, (piece, _) in enumerate(pieces)}
    unknown = unknowns[0] if unknowns[0] in ids else config.token("unk_token") or ""
    # The unigram classes never fall back to bytes, even where the file would, as mT5's does.
    byte_fallback = proto.trainer_spec.byte_fallback and config.kind not in UNIGRAM_CLASSES
    if algorithm == TrainerSpec.UNIGRAM:
        return models.Unigram(pieces, ids[unknown], byte_fallback=byte_fallback)
    if config.kind in UNIGRAM_CLASSES:
        raise ValueError(f"it is a BPE model, and {config.kind}Tokenizer takes unigrams")

    # The generic class ranks the merges by score, and the others by id.
    if config.auto_class == GENERIC:
        pieces = sorted(pieces, key=lambda scored: -scored[1])
    merges = implied_merges([piece for piece, _ in pieces], ids)
    return models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=byte_fallback)


def _vocabulary(pieces: Pieces, config: TokenizerConfig) -> Pieces:
    """The pieces in the order of the embedding table, which some classes shift or extend."""

    def tokens(*roles: str) -> Pieces:
        return [(config.token(f"{role}_token") or f"<{role}>", 0.0) for role in roles]

    match config.kind:
        case "XLMRoberta":
            return tokens("bos", "pad", "eos", "unk") + pieces[3:] + tokens("mask")
        case "Camembert":
            first = [("<s>NOTUSED", 0.0), *tokens("pad"), ("</s>NOTUSED", 0.0), *tokens("unk")]
            return [*first, ("<unk>NOTUSED", -100.0), *pieces[1:], *tokens("mask")]
        case "T5":
            return pieces + [(sentinel, 0.0) for sentinel in _sentinels(config)]
        case "Llama" | "Gemma":  # a fine-tuned model may rename an unused piece, as for a chat turn
            taken = {piece for piece, _ in pieces}
            for key, token in (config.settings.get("added_tokens_decoder") or {}).items():
                name = token_text(token)
                if name and name not in taken and int(key) in range(len(pieces)):
                    pieces[int(key)] = (name, 0.0)
    return pieces


def _sentinels(config: TokenizerConfig) -> list[str]:
    """T5's <extra_id_N> tokens. They count down, so <extra_id_0> has the last id."""
    count = config.settings.get("extra_ids", 100) if config.kind == "T5" else 0
    if count not in range(MAX_SENTINELS):
        raise ValueError(f"extra_ids isn't a number below {MAX_SENTINELS:,}")
    return [f"<extra_id_{number}>" for number in reversed(range(count))]


class Marian:
    """Marian's tokenizer: a SentencePiece model for each language, and one vocab.json for both."""

    def __init__(self, folder: Path, config: TokenizerConfig) -> None:
        self._source, self._target = (
            SentencePieceProcessor(model_proto=read_proto(folder / name).SerializeToString())
            for name in ("source.spm", "target.spm")
        )
        try:
            listed = json.loads((folder / "vocab.json").read_bytes())
            ids = {piece: index(token_id) for piece, token_id in listed.items()}
        except (ValueError, TypeError, AttributeError):
            raise ValueError("vocab.json isn't a JSON object of pieces and their ids") from None
        unknown, eos = (config.token(role) or role for role in ("unk_token", "eos_token"))
        self.backend = Tokenizer(models.WordLevel(ids, unknown))
        self.backend.decoder = decoders.Metaspace(SPACE)
        self._unknown, self.eos = require_id(self.backend, unknown), require_id(self.backend, eos)
        add_tokens(self.backend, config)
        added = [token.content for token in self.backend.get_added_tokens_decoder().values()]
        self._added = re.compile("|".join(map(re.escape, sorted(added, key=len, reverse=True))))

    def encode(self, text: str, is_target: bool) -> tuple[list[int], list[Span | None]]:
        """The id and the span of each token, in the source or the target language."""
        processor = self._target if is_target else self._source
        pieces: list[tuple[str, Span]] = []
        start = 0
        for added in self._added.finditer(text):
            pieces += [*_split(processor, text, start, added.start()), (added[0], added.span())]
            start = added.end()
        pieces += _split(processor, text, start, len(text))
        ids = (self.backend.token_to_id(piece) for piece, _ in pieces)
        return [self._unknown if i is None else i for i in ids], [span for _, span in pieces]


def _split(processor: Any, text: str, start: int, end: int) -> Iterator[tuple[str, Span]]:
    """The pieces of text[start:end], which has no added token, with their spans."""
    if code := _LANGUAGE_CODE.match(text, start, end):
        yield code[0], code.span()
        start = code.end()
    found = processor.encode_as_offset_mapping(text[start:end])
    for piece, (first, last) in zip(found["pieces"], found["offsets"], strict=True):
        yield piece, (start + first, start + last)
