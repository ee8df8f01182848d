"""Put a tokenizer together from a SentencePiece model, as its class in transformers does.

The model's pieces go into the tokenizers library. SentencePiece's own encoder would give other
tokens than AutoTokenizer: it has other ids, and knows no added tokens or class settings.
"""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, processors

from sdpa_cli.text.assembly import add_tokens, asked_ends, template, with_ids
from sdpa_cli.text.conventions import PLAIN, Conventions, content
from sdpa_cli.text.overrides import (
    SPACE,
    UNIGRAM_CLASSES,
    Cutting,
    Rival,
    ends_of,
    llama_cutting,
    overrule,
    unigram_cutting,
)
from sdpa_cli.text.spm_file import PieceModel, Scored, read_pieces

MOST_SENTINELS = 100_000


def from_pieces(file: Path, conventions: Conventions) -> tuple[tokenizers.Tokenizer, list[Rival]]:
    found = read_pieces(file)
    pieces = _laid_out(found.pieces, conventions)
    ours = _commas_apart(pieces) if conventions.kind == "Albert" else pieces
    inner = _around(_model(found, ours, conventions), found, conventions)
    rivals = overrule(inner, conventions)
    if found.kind == "unigram" and found.reserved:
        older = _older(inner, found, conventions)
        rivals.append(Rival("transformers 4", older, ends_of(inner)))
    if (theirs := _scored_in_5(found, pieces, conventions)) != ours:
        newer = _around(_model(found, theirs, conventions), found, conventions)
        rivals.append(Rival("transformers 5", newer, ends_of(inner)))
    return inner, rivals


def _commas_apart(pieces: Scored) -> Scored:
    """ALBERT was trained with no token such as "2,", so its tokenizer.json marks those down."""
    return [
        (piece, score - 100 if piece[-1:] == "," and piece[-2:-1].isdigit() else score)
        for piece, score in pieces
    ]


def _scored_in_5(found: PieceModel, pieces: Scored, conventions: Conventions) -> Scored:
    """Version 5 merges in the order of the ids, but Llama's scores put its runs of spaces last."""
    if found.kind != "bpe" or conventions.newer_kind == PLAIN:
        return pieces
    unmerged = {found.unknown, *found.controls, *found.reserved}
    scores = [score for piece, score in pieces if piece not in unmerged and piece[:3] != "<0x"]
    if scores == sorted(scores, reverse=True):
        return pieces
    return [(piece, -float(number)) for number, (piece, _) in enumerate(pieces)]


def _older(
    inner: tokenizers.Tokenizer, found: PieceModel, conventions: Conventions
) -> tokenizers.Tokenizer:
    """Version 4 starts a new word after a reserved piece, and keeps ALBERT's last space."""
    older = _around(inner.model, found, conventions)
    older.add_tokens([AddedToken(piece, normalized=False) for piece in found.reserved])
    if conventions.kind == "Albert":
        if mask := conventions.token("mask_token"):
            older.add_tokens([AddedToken(mask, lstrip=True, normalized=False, special=True)])
        one_space = normalizers.Replace(tokenizers.Regex(" {2,}"), " ")
        older.normalizer = normalizers.Sequence([older.normalizer, one_space])
        older.pre_tokenizer = list(older.pre_tokenizer)[-1]
    return older


def _laid_out(pieces: Scored, conventions: Conventions) -> Scored:
    """The pieces in the order of the model's embeddings, which some classes shift or extend."""

    def tokens(*roles: str) -> Scored:
        return [(conventions.token(f"{role}_token") or f"<{role}>", 0.0) for role in roles]

    match conventions.kind:
        case "XLMRoberta":
            return tokens("bos", "pad", "eos", "unk") + pieces[3:] + tokens("mask")
        case "Camembert":
            start, end, unknown = ((f"{t}NOTUSED", 0.0) for t in ("<s>", "</s>", "<unk>"))
            first = [start, *tokens("pad"), end, *tokens("unk"), (unknown[0], -100.0)]
            return first + pieces[1:] + tokens("mask")
        case "T5":
            return pieces + [(sentinel, 0.0) for sentinel in _sentinels(conventions)]
        case "Llama" | "Gemma":
            return _renamed(pieces, conventions)
    return pieces


def _sentinels(conventions: Conventions) -> list[str]:
    """T5's marks for gaps in a text. They count down, so that the first has the last id."""
    count = conventions.settings.get("extra_ids", 100) if conventions.kind == "T5" else 0
    if count not in range(MOST_SENTINELS):
        raise ValueError(f"extra_ids isn't a number below {MOST_SENTINELS:,}")
    return [f"<extra_id_{number}>" for number in reversed(range(count))]


def _renamed(pieces: Scored, conventions: Conventions) -> Scored:
    """A tuned model may give a spare piece a new name, such as that of a turn in a chat."""
    taken, renamed = {piece for piece, _ in pieces}, list(pieces)
    for number, token in (conventions.settings.get("added_tokens_decoder") or {}).items():
        if int(number) in range(len(pieces)) and (name := content(token)) and name not in taken:
            renamed[int(number)] = (name, 0.0)
    return renamed


def _model(found: PieceModel, pieces: Scored, conventions: Conventions) -> models.Model:
    ids = {piece: number for number, (piece, _) in enumerate(pieces)}
    unknown = found.unknown if found.unknown in ids else conventions.token("unk_token") or ""
    # The unigram classes never spell in bytes, even where the file would, as mT5's does.
    has_bytes = found.has_bytes and conventions.kind not in UNIGRAM_CLASSES
    if found.kind == "unigram":
        return models.Unigram(pieces, ids[unknown], byte_fallback=has_bytes)
    if conventions.kind in UNIGRAM_CLASSES:
        raise ValueError(f"it is a BPE model, and {conventions.kind}Tokenizer takes unigrams")
    merges = _merges(pieces, ids)
    return models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=has_bytes)


def _merges(pieces: Scored, ids: dict[str, int]) -> list[tuple[str, str]]:
    """SentencePiece lists no merges: any two pieces that spell a third join, best score first."""
    return [
        (piece[:cut], piece[cut:])
        for piece, _ in sorted(pieces, key=lambda scored: -scored[1])
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in ids and piece[cut:] in ids
    ]


def _around(model: Any, found: PieceModel, conventions: Conventions) -> tokenizers.Tokenizer:
    """All the stages before and after the vocabulary."""
    inner, kind, settings = tokenizers.Tokenizer(model), conventions.kind, conventions.settings
    if kind in UNIGRAM_CLASSES:
        table = normalizers.Precompiled(found.table) if found.table else None
        cutting = unigram_cutting(conventions, table)
        inner.decoder = decoders.Metaspace(SPACE)
    else:
        prefix = kind == "Llama" and settings.get("add_prefix_space") is not False
        plain = Cutting(normalizers.Replace(" ", SPACE), None)
        cutting = llama_cutting(settings, prefix) if kind == "Llama" else plain
        steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        inner.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(prefix))])
    inner.normalizer, inner.pre_tokenizer = cutting
    inner.encode_special_tokens = bool(settings.get("split_special_tokens"))
    _keep_whole(inner, found, conventions)
    inner.post_processor = _frame(inner, conventions)
    return inner


def _keep_whole(inner: tokenizers.Tokenizer, found: PieceModel, conventions: Conventions) -> None:
    def present(pieces: list[str], special: bool) -> list[AddedToken]:
        kept = (piece for piece in pieces if inner.token_to_id(piece) is not None)
        return [AddedToken(piece, normalized=False, special=special) for piece in kept]

    inner.add_tokens(present([*found.controls, *_sentinels(conventions)], special=True))
    if found.kind == "bpe":  # a unigram model finds them by their scores
        inner.add_tokens(present(found.reserved, special=False))
    add_tokens(inner, conventions)
    # DeBERTa's [MASK] isn't among its pieces, and takes the next id.
    usual = dict.fromkeys(conventions.usual_roles.values())
    inner.add_special_tokens([token for token in usual if inner.token_to_id(token) is None])


def _frame(inner: tokenizers.Tokenizer, conventions: Conventions) -> processors.PostProcessor:
    def tokens(*roles: str) -> list[tuple[str, int]]:
        return with_ids(inner, [conventions.token(role) or role for role in roles])

    match conventions.kind:
        case "Albert" | "DebertaV2":
            end, start = tokens("sep_token", "cls_token")
            return processors.BertProcessing(end, start)
        case "XLMRoberta" | "Camembert":
            end, start = tokens("eos_token", "bos_token")
            return processors.RobertaProcessing(end, start, trim_offsets=False)
        case "T5":
            return template(inner, ([], [conventions.token("eos_token") or "eos_token"]))
    return template(inner, asked_ends(conventions, start=True))
