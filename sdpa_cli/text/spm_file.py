"""Read a SentencePiece model. Only this file imports that library, and only when one is met."""

from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2 as schema
from tokenizers import normalizers

_PIECE = schema.ModelProto.SentencePiece
_KINDS = {schema.TrainerSpec.UNIGRAM: "unigram", schema.TrainerSpec.BPE: "bpe"}

Scored = list[tuple[str, float]]
"""Pieces in the order of their ids, each with its score."""


class PieceModel(NamedTuple):
    kind: str  # "unigram" or "bpe"
    pieces: Scored
    unknown: str
    controls: list[str]  # such as </s>
    reserved: list[str]  # what its maker asked to have kept whole
    table: bytes  # the characters to replace before a text is cut. It may be empty
    has_bytes: bool  # an unknown character is spelt in bytes


def read_pieces(file: Path) -> PieceModel:
    model = _parsed(file)
    if model.trainer_spec.model_type not in _KINDS:
        raise ValueError("it is neither a unigram nor a BPE model")
    pieces: Scored = []
    marked: dict[int, list[str]] = {_PIECE.UNKNOWN: [], _PIECE.CONTROL: [], _PIECE.USER_DEFINED: []}
    for piece in model.pieces:
        pieces.append((piece.piece, piece.score))
        if piece.type in marked:
            marked[piece.type].append(piece.piece)
    if len(marked[_PIECE.UNKNOWN]) != 1:
        raise ValueError("it has no single piece for unknown text")
    return PieceModel(
        _KINDS[model.trainer_spec.model_type],
        pieces,
        marked[_PIECE.UNKNOWN][0],
        marked[_PIECE.CONTROL],
        marked[_PIECE.USER_DEFINED],
        model.normalizer_spec.precompiled_charsmap,
        model.trainer_spec.byte_fallback,
    )


def open_cutter(file: Path) -> Any:
    """The library's own way to cut a text with this model."""
    return sentencepiece.SentencePieceProcessor(model_proto=_parsed(file).SerializeToString())


def _parsed(file: Path) -> Any:
    try:
        model = schema.ModelProto.FromString(file.read_bytes())
    except DecodeError:
        model = schema.ModelProto()
    # These settings come last, and a file that was cut between two pieces parses without them.
    if not model.pieces or not model.HasField("normalizer_spec"):
        raise ValueError(f"{file.name} isn't a whole SentencePiece model")
    if table := model.normalizer_spec.precompiled_charsmap:
        # Each library checks a part of the table, and would fail in mid-text on the other part.
        rules = schema.ModelProto(normalizer_spec=model.normalizer_spec)
        sentencepiece.SentencePieceNormalizer(model_proto=rules.SerializeToString())
        normalizers.Precompiled(table)
    return model
