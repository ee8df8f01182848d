"""Build a `tokenizers` pipeline as the tokenizer classes of transformers 5 do.

A class takes the vocabulary from tokenizer.json or from a vocabulary file, and builds the
normalizer, pre-tokenizer and post-processor from its own settings.
"""

import re
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from sdpa_cli.text.tokenizer_config import (
    CLASSES,
    GENERIC,
    UNIGRAM_CLASSES,
    TokenizerConfig,
    token_text,
)

SPACE = "▁"  # SentencePiece's marker for a space

Stages = tuple[Any, Any]
"""A normalizer and a pre-tokenizer. Either may be None."""

Ends = tuple[list[str], list[str]]
"""The special tokens before a text, and after it."""


def from_json(file: Path, config: TokenizerConfig) -> tuple[Tokenizer, Tokenizer | None]:
    """Load tokenizer.json. If its class changes the pipeline, also return the unchanged one."""
    backend = Tokenizer.from_file(str(file))
    backend.no_truncation()  # some files cut and pad every text to 128 tokens
    backend.no_padding()
    add_tokens(backend, config)
    if config.kind not in CLASSES:
        return backend, None

    stages = class_stages(backend, config)
    # Pre-tokenizers are compared first, since a normalizer can hold a large table.
    pairs = (stages[1], backend.pre_tokenizer), (stages[0], backend.normalizer)
    has_new_stages = any(_options(new) != _options(old) for new, old in pairs)
    ends = _class_ends(config) if config.auto_class == config.kind else None
    has_new_ends = (
        ends is not None
        and ends != special_ends(backend)
        and None not in map(backend.token_to_id, ends[0] + ends[1])
    )
    if not has_new_stages and not has_new_ends:
        return backend, None

    as_saved = _copy(backend)
    backend.normalizer, backend.pre_tokenizer = stages
    if has_new_ends:
        backend.post_processor = post_processor(backend, config)
    for step in _steps(backend.post_processor):
        if hasattr(step, "add_prefix_space"):  # or it trims a letter off the first token's span
            step.add_prefix_space = bool(config.settings.get("add_prefix_space"))
    return backend, as_saved


def from_vocabulary(file: Path, config: TokenizerConfig) -> Tokenizer:
    """Load vocab.txt (WordPiece), or vocab.json with merges.txt (byte-level BPE)."""
    if file.name == "vocab.txt":
        unknown = config.token("unk_token")
        backend = Tokenizer(models.WordPiece.from_file(str(file), unk_token=unknown))
        backend.normalizer, backend.pre_tokenizer = _bert_stages(config.settings)
    else:
        backend = Tokenizer(models.BPE.from_file(str(file), str(file.with_name("merges.txt"))))
        prefix = bool(config.settings.get("add_prefix_space"))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(prefix)
        backend.decoder = decoders.ByteLevel()
    if mask := lstrip_mask(config):
        backend.add_special_tokens([AddedToken(mask, lstrip=True)])
    add_tokens(backend, config)
    backend.post_processor = post_processor(backend, config)
    return backend


def lstrip_mask(config: TokenizerConfig) -> str | None:
    """RoBERTa's mask token, which absorbs the space before it unless the files set its options."""
    settings = config.settings
    has_options = "added_tokens_decoder" in settings or isinstance(settings.get("mask_token"), dict)
    return config.token("mask_token") if config.kind == "Roberta" and not has_options else None


def _copy(backend: Tokenizer) -> Tokenizer:
    """A second tokenizer with the same stages. The vocabulary is shared, not copied."""
    copy = Tokenizer(backend.model)
    copy.normalizer, copy.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    copy.post_processor = backend.post_processor
    copy.encode_special_tokens = backend.encode_special_tokens
    added = backend.get_added_tokens_decoder()
    copy.add_tokens([added[token_id] for token_id in sorted(added)])
    return copy


def _steps(stage: Any) -> list[Any]:
    """The steps of a Sequence, or else the stage itself."""
    return (list(stage) if type(stage).__name__ == "Sequence" else []) or [stage]


def _options(stage: Any) -> bytes:
    """A stage as JSON, without trim_offsets, which doesn't affect the tokens."""
    return b"" if stage is None else re.sub(rb'"trim_offsets":\w+', b"", stage.__getstate__())


# Normalizers and pre-tokenizers


def is_generic(backend: Tokenizer, config: TokenizerConfig) -> bool:
    """Whether no class applies. Llama's doesn't to a byte-level vocabulary, such as Llama 3's."""
    steps = _steps(backend.pre_tokenizer)
    is_byte_level = any(isinstance(step, pre_tokenizers.ByteLevel) for step in steps)
    return config.auto_class == GENERIC or (config.auto_class == "Llama" and is_byte_level)


def class_stages(backend: Tokenizer, config: TokenizerConfig) -> Stages:
    """The stages that the class builds, or the backend's own if the class builds none."""
    settings, kind, model = config.settings, config.auto_class, backend.model
    prefix = settings.get("add_prefix_space")
    if isinstance(model, models.WordPiece) and kind in ("Bert", "MPNet"):
        return _bert_stages(settings)
    if isinstance(model, models.Unigram) and kind in UNIGRAM_CLASSES:
        tables = (n for n in _steps(backend.normalizer) if isinstance(n, normalizers.Precompiled))
        return unigram_stages(config, next(tables, None))
    if isinstance(model, models.BPE):
        if kind in ("GPT2", "Roberta", "GPTNeoX"):
            normalizer = normalizers.NFC() if kind == "GPTNeoX" else None
            return normalizer, pre_tokenizers.ByteLevel(bool(prefix))
        split = _steps(backend.pre_tokenizer)[0]
        if kind == "Qwen2" and isinstance(split, pre_tokenizers.Split):
            steps = [split, pre_tokenizers.ByteLevel(bool(prefix), use_regex=False)]
            return normalizers.NFC(), pre_tokenizers.Sequence(steps)
        if kind == "Llama" and not is_generic(backend, config):
            scheme = "never" if prefix is False else "always" if settings.get("legacy") else "first"
            return None, pre_tokenizers.Metaspace(SPACE, scheme, split=False)
    return backend.normalizer, backend.pre_tokenizer


def _bert_stages(settings: dict[str, Any]) -> Stages:
    normalizer = normalizers.BertNormalizer(
        lowercase=bool(settings.get("do_lower_case", True)),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=bool(settings.get("tokenize_chinese_chars", True)),
    )
    return normalizer, pre_tokenizers.BertPreTokenizer()


def unigram_stages(config: TokenizerConfig, charsmap: Any) -> Stages:
    """`charsmap` is SentencePiece's table of characters to replace, as a normalizer, or None."""
    settings, kind = config.settings, config.kind
    if kind == "DebertaV2":
        return _deberta_stages(settings, charsmap)
    has_prefix = kind == "T5" or settings.get("add_prefix_space") is not False
    metaspace = pre_tokenizers.Metaspace(SPACE, "always" if has_prefix else "never")
    normalizer = _albert_normalizer(settings, charsmap) if kind == "Albert" else charsmap
    return normalizer, pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), metaspace])


def _albert_normalizer(settings: dict[str, Any], charsmap: Any) -> normalizers.Normalizer:
    steps: list[Any] = [normalizers.Replace(quotes, '"') for quotes in ("``", "''")]
    if not settings.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if settings.get("do_lower_case", True):
        steps.append(normalizers.Lowercase())
    return normalizers.Sequence(steps if charsmap is None else [*steps, charsmap])


def _deberta_stages(settings: dict[str, Any], charsmap: Any) -> Stages:
    steps: list[Any] = [normalizers.Lowercase()] if settings.get("do_lower_case") else []
    strip = normalizers.Strip(left=False)
    if charsmap is None:
        steps += [normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]
    else:
        steps += [charsmap, strip, normalizers.Replace(Regex(" {2,}"), " ")]
    splits = [pre_tokenizers.Punctuation()] if settings.get("split_by_punct") else []
    scheme = "first" if settings.get("add_prefix_space") is False else "always"
    metaspace = pre_tokenizers.Metaspace(SPACE, scheme)
    return normalizers.Sequence(steps), pre_tokenizers.Sequence([*splits, metaspace])


# The special tokens around a text


def special_ends(backend: Tokenizer) -> Ends:
    """The special tokens that the backend puts around a text."""
    probe = backend.encode("a")
    inside = [index for index, part in enumerate(probe.sequence_ids) if part == 0] or [0]
    return probe.tokens[: inside[0]], probe.tokens[inside[-1] + 1 :]


def requested_ends(config: TokenizerConfig) -> Ends:
    """The special tokens that add_bos_token and add_eos_token ask for."""
    bos, eos = config.token("bos_token"), config.token("eos_token")
    adds_bos = config.settings.get("add_bos_token", config.kind in ("Llama", "Gemma"))
    adds_eos = config.settings.get("add_eos_token")
    return [bos] if bos and adds_bos else [], [eos] if eos and adds_eos else []


def _class_ends(config: TokenizerConfig) -> Ends | None:
    """The special tokens that the class always adds, or None if it leaves that to the files."""

    def token(role: str) -> list[str]:
        return [config.token(role) or role]

    match config.kind:
        case "Bert" | "MPNet" | "Roberta" | "Albert" | "DebertaV2":
            return token("cls_token"), token("sep_token")
        case "XLMRoberta" | "Camembert":
            return token("bos_token"), token("eos_token")
        case "T5":
            return [], token("eos_token")
        case "GPTNeoX":
            return [], []
    return None


def post_processor(backend: Tokenizer, config: TokenizerConfig) -> processors.PostProcessor:
    """The stage that adds the class's special tokens to a text or a pair."""
    before, after = _class_ends(config) or requested_ends(config)
    tokens = [(token, require_id(backend, token)) for token in before + after]
    if config.kind in ("Bert", "Albert", "DebertaV2"):
        return processors.BertProcessing(tokens[1], tokens[0])
    if config.kind in ("MPNet", "Roberta", "XLMRoberta", "Camembert"):
        return processors.RobertaProcessing(tokens[1], tokens[0], trim_offsets=False)
    first, second = [*before, "$A", *after], [*before, "$B:1", *after]
    return processors.TemplateProcessing(first, first + second, tokens)


def require_id(backend: Tokenizer, token: str) -> int:
    token_id: int | None = backend.token_to_id(token)
    if token_id is None:
        raise ValueError(f"it lacks {token}")
    return token_id


# Added tokens


def add_tokens(backend: Tokenizer, config: TokenizerConfig) -> None:
    """Register the tokens that are never split. New ones take the next free ids, in this order."""
    backend.encode_special_tokens = bool(config.settings.get("split_special_tokens"))
    defaults = [t for t in config.default_tokens.values() if backend.token_to_id(t) is not None]
    extras = [token for tokens in config.extra_token_lists for token in tokens]
    specials = [*config.named_tokens.values(), *defaults, *extras]
    present = {token.content: token for token in backend.get_added_tokens_decoder().values()}

    listed = config.settings.get("added_tokens_decoder") or {}
    wanted = [_added_token(listed[key], special=False) for key in sorted(listed, key=int)]
    special_texts = set(map(token_text, specials))
    for text in sorted(config.added_tokens, key=config.added_tokens.__getitem__):
        if text not in present:
            wanted.append(_added_token(text, special=text in special_texts))
    known: set[str | None] = {*present, *(token.content for token in wanted)}
    for token in specials:
        if token_text(token) not in known:
            wanted.append(_added_token(token, special=True))
            known.add(token_text(token))

    if changed := [token for token in wanted if repr(token) != repr(present.get(token.content))]:
        backend.add_tokens(changed)


def _added_token(token: Any, special: bool) -> AddedToken:
    options = {"special": special}
    if isinstance(token, dict):
        names = ("single_word", "lstrip", "rstrip", "normalized", "special")
        options |= {name: token[name] for name in names if name in token}
    return AddedToken(token_text(token), **{"normalized": not options["special"]} | options)


def implied_merges(ranked: list[str], ids: dict[str, int]) -> list[tuple[str, str]]:
    """SentencePiece lists no merges: any two pieces that spell a third are merged."""
    return [
        (piece[:cut], piece[cut:])
        for piece in ranked
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in ids and piece[cut:] in ids
    ]
