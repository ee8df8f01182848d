"""transformers lets a tokenizer's class and settings overrule parts of tokenizer.json.

Version 4 changes a few options in place. Version 5 keeps the vocabulary and builds the rest anew.
sdpa keeps to the file where either version does, and otherwise follows version 4. Whichever way is
left over becomes a rival, so that a text that it would cut differently can get a warning.
"""

import re
from typing import Any, NamedTuple

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from sdpa_cli.text.assembly import Ends, asked_ends, bert_normalizer, template
from sdpa_cli.text.conventions import PLAIN, Conventions

SPACE = "▁"
UNIGRAM_CLASSES = ("T5", "XLMRoberta", "Camembert", "Albert", "DebertaV2")


class Cutting(NamedTuple):
    """The two stages that come before the vocabulary."""

    normalizer: Any
    splitter: Any

    def is_like(self, other: "Cutting") -> bool:
        """The splitters are compared first, since a normalizer can hold a large table."""
        stages = (self.splitter, other.splitter), (self.normalizer, other.normalizer)
        return all(a is b or _state(a) == _state(b) for a, b in stages)


class Rival(NamedTuple):
    who: str
    tokenizer: tokenizers.Tokenizer
    ends: Ends

    def pieces(self, text: str, framed: bool) -> list[str]:
        before, after = self.ends if framed else ([], [])
        return [*before, *pieces_of(self.tokenizer, text, framed=False), *after]


def pieces_of(tokenizer: tokenizers.Tokenizer, text: str, framed: bool) -> list[str]:
    """A text's tokens, as the vocabulary spells them."""
    ids = tokenizer.encode(text, add_special_tokens=framed).ids
    return [str(tokenizer.id_to_token(number)) for number in ids]


def overrule(inner: tokenizers.Tokenizer, conventions: Conventions) -> list[Rival]:
    """Change a tokenizer that came from tokenizer.json as its conventions ask."""
    filed = Cutting(inner.normalizer, inner.pre_tokenizer)
    older = _older_cutting(filed, conventions)
    newer = _newer_cutting(filed, conventions, inner.model)
    cutting = filed if newer.is_like(filed) or older.is_like(filed) else older
    if cutting is not filed:
        inner.normalizer, inner.pre_tokenizer = cutting
        _tell_of_prefix(inner.post_processor, conventions)

    filed_ends = ends_of(inner)
    older_ends, newer_ends = _asked_of_each(filed_ends, conventions)
    ends = filed_ends if filed_ends in (older_ends, newer_ends) else older_ends
    if ends != filed_ends:
        inner.post_processor = template(inner, ends)

    ways = [("transformers 4", older, older_ends), ("transformers 5", newer, newer_ends)]
    if _is_overruled_by_default(filed, conventions):
        ways.append(("tokenizer.json on its own", filed, ends))
    return [
        Rival(who, inner if its.is_like(cutting) else _recut(inner, its), its_ends)
        for who, its, its_ends in ways
        if not its.is_like(cutting) or its_ends != ends
    ]


def _is_overruled_by_default(filed: Cutting, conventions: Conventions) -> bool:
    """The file keeps case or adds a space, and transformers undoes that only for want of a key."""
    keeps_case = not getattr(filed.normalizer, "lowercase", True)
    adds_space = getattr(filed.splitter, "add_prefix_space", False)
    settings = conventions.settings
    return (keeps_case and "do_lower_case" not in settings) or (
        adds_space and "add_prefix_space" not in settings
    )


def is_plain_in_5(inner: tokenizers.Tokenizer, conventions: Conventions) -> bool:
    """Whether transformers 5 takes tokenizer.json as it is, with no class behind it."""
    kind = conventions.newer_kind
    return kind == PLAIN or (kind == "Llama" and _has_bytes(Cutting(None, inner.pre_tokenizer)))


def _older_cutting(filed: Cutting, conventions: Conventions) -> Cutting:
    settings, kind = conventions.settings, conventions.kind
    normalizer, splitter = filed
    prefix = settings.get("add_prefix_space")
    if kind in ("Bert", "MPNet") and isinstance(normalizer, normalizers.BertNormalizer):
        normalizer = bert_normalizer(settings, normalizer.clean_text)
    if isinstance(splitter, pre_tokenizers.ByteLevel):
        splitter = pre_tokenizers.ByteLevel(bool(prefix), use_regex=splitter.use_regex)
    elif kind == "Llama" and prefix is not None and not _has_bytes(filed):
        return llama_cutting(settings, prefix)
    elif kind == "T5" and prefix is False:
        splitter = _marking("never")
    return Cutting(normalizer, splitter)


def llama_cutting(settings: dict[str, Any], prefix: bool) -> Cutting:
    """That of version 4, which by default is SentencePiece's own."""
    if prefix and settings.get("legacy") is not False:
        steps = [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
        return Cutting(normalizers.Sequence(steps), None)
    return Cutting(None, _marking("first" if prefix else "never", split=False))


def _newer_cutting(filed: Cutting, conventions: Conventions, model: Any) -> Cutting:
    settings, kind = conventions.settings, conventions.newer_kind
    prefix = settings.get("add_prefix_space")
    if isinstance(model, models.WordPiece) and kind in ("Bert", "MPNet"):
        return Cutting(bert_normalizer(settings), pre_tokenizers.BertPreTokenizer())
    if isinstance(model, models.Unigram) and kind in UNIGRAM_CLASSES:
        tables = (n for n in _steps(filed.normalizer) if isinstance(n, normalizers.Precompiled))
        return unigram_cutting(conventions, next(tables, None))
    if not isinstance(model, models.BPE):
        return filed
    if kind in ("GPT2", "Roberta", "GPTNeoX"):
        normalizer = normalizers.NFC() if kind == "GPTNeoX" else None
        return Cutting(normalizer, pre_tokenizers.ByteLevel(bool(prefix)))
    if kind == "Qwen2" and isinstance(pattern := _steps(filed.splitter)[0], pre_tokenizers.Split):
        steps = [pattern, pre_tokenizers.ByteLevel(bool(prefix), use_regex=False)]
        return Cutting(normalizers.NFC(), pre_tokenizers.Sequence(steps))
    if kind == "Llama" and not _has_bytes(filed):
        scheme = "never" if prefix is False else "always" if settings.get("legacy") else "first"
        return Cutting(None, _marking(scheme, split=False))
    return filed


def unigram_cutting(conventions: Conventions, table: Any) -> Cutting:
    """That of version 5. `table` is SentencePiece's list of characters to replace, or None."""
    settings, kind = conventions.settings, conventions.kind
    if kind == "DebertaV2":
        return _deberta_cutting(settings, table)
    is_bare = kind != "T5" and settings.get("add_prefix_space") is False
    steps = [pre_tokenizers.WhitespaceSplit(), _marking("never" if is_bare else "always")]
    normalizer = _albert_normalizer(settings, table) if kind == "Albert" else table
    return Cutting(normalizer, pre_tokenizers.Sequence(steps))


def _albert_normalizer(settings: dict[str, Any], table: Any) -> normalizers.Normalizer:
    steps: list[Any] = [normalizers.Replace(quotes, '"') for quotes in ("``", "''")]
    if not settings.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if settings.get("do_lower_case", True):
        steps.append(normalizers.Lowercase())
    return normalizers.Sequence(steps if table is None else [*steps, table])


def _deberta_cutting(settings: dict[str, Any], table: Any) -> Cutting:
    def to_space(pattern: str) -> Any:
        return normalizers.Replace(tokenizers.Regex(pattern), " ")

    steps: list[Any] = [normalizers.Lowercase()] if settings.get("do_lower_case") else []
    trim = normalizers.Strip(left=False)
    if table is None:
        steps += [to_space(r"\s{2,}|[\n\r\t]"), normalizers.NFC(), trim]
    else:
        steps += [table, trim, to_space(" {2,}")]
    cuts = [pre_tokenizers.Punctuation()] if settings.get("split_by_punct") else []
    marking = _marking("first" if settings.get("add_prefix_space") is False else "always")
    return Cutting(normalizers.Sequence(steps), pre_tokenizers.Sequence([*cuts, marking]))


def _asked_of_each(filed: Ends, conventions: Conventions) -> tuple[Ends, Ends]:
    """The tokens around a text in version 4, and in version 5."""
    older = newer = filed
    if conventions.kind in ("Llama", "Gemma", "GPTNeoX"):
        older = asked_ends(conventions, start=conventions.kind != "GPTNeoX")

    def tokens(role: str) -> list[str]:
        return [token] if (token := conventions.token(role)) else []

    match conventions.newer_kind:
        case "Bert" | "MPNet" | "Roberta" | "Albert" | "DebertaV2":
            newer = tokens("cls_token"), tokens("sep_token")
        case "XLMRoberta" | "Camembert":
            newer = tokens("bos_token"), tokens("eos_token")
        case "T5":
            newer = [], tokens("eos_token")
        case "GPTNeoX":
            newer = [], []
    return older, newer


def ends_of(inner: tokenizers.Tokenizer) -> Ends:
    probe = inner.encode("a")
    inside = [place for place, part in enumerate(probe.sequence_ids) if part == 0] or [0]
    return probe.tokens[: inside[0]], probe.tokens[inside[-1] + 1 :]


def _recut(inner: tokenizers.Tokenizer, cutting: Cutting) -> tokenizers.Tokenizer:
    """Another tokenizer on the same vocabulary, which is shared and not copied."""
    other = tokenizers.Tokenizer(inner.model)
    other.normalizer, other.pre_tokenizer = cutting
    added = inner.get_added_tokens_decoder()
    other.add_tokens([added[number] for number in sorted(added)])
    other.encode_special_tokens = inner.encode_special_tokens
    return other


def _tell_of_prefix(processor: Any, conventions: Conventions) -> None:
    """Or else it would trim the first letter off the first token's span, in place of the space."""
    for step in _steps(processor):
        if hasattr(step, "add_prefix_space"):
            step.add_prefix_space = bool(conventions.settings.get("add_prefix_space"))


def _marking(scheme: str, split: bool = True) -> Any:
    """Turns spaces into SentencePiece's marker. `scheme` says when one is also put in front."""
    return pre_tokenizers.Metaspace(SPACE, prepend_scheme=scheme, split=split)


def _has_bytes(cutting: Cutting) -> bool:
    return any(isinstance(step, pre_tokenizers.ByteLevel) for step in _steps(cutting.splitter))


def _steps(stage: Any) -> list[Any]:
    return (list(stage) if type(stage).__name__ == "Sequence" else []) or [stage]


def _state(stage: Any) -> bytes:
    """A stage's options as JSON, less the one that has no bearing on the tokens."""
    return b"" if stage is None else re.sub(rb'"trim_offsets":\w+', b"", stage.__getstate__())
