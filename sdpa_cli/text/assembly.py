"""Put a tokenizer together from a bare vocabulary, and give any tokenizer its added tokens."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from sdpa_cli.text.conventions import PLAIN, Conventions, content

Ends = tuple[list[str], list[str]]
"""The tokens that are put before a text, and after it."""

BARE = {"vocab.txt": ("Bert", "MPNet"), "vocab.json": ("GPT2", "Roberta")}
"""The classes that can be rebuilt from each file."""

_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def from_vocabulary(file: Path, conventions: Conventions) -> tokenizers.Tokenizer:
    settings, kind = conventions.settings, conventions.kind
    if file.name == "vocab.txt":
        unknown = conventions.token("unk_token")
        inner = tokenizers.Tokenizer(models.WordPiece.from_file(str(file), unk_token=unknown))
        inner.normalizer = bert_normalizer(settings)
        inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    else:
        merges = file.with_name("merges.txt")
        inner = tokenizers.Tokenizer(models.BPE.from_file(str(file), str(merges)))
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
        inner.decoder = decoders.ByteLevel()
    if mask := _spaced_mask(conventions):
        inner.add_special_tokens([AddedToken(mask, lstrip=True)])
    add_tokens(inner, conventions)

    if kind == "GPT2":
        inner.post_processor = template(inner, asked_ends(conventions, start=False))
    else:
        sep, cls = (conventions.token(role) or role for role in ("sep_token", "cls_token"))
        end, start = with_ids(inner, [sep, cls])
        if kind == "Bert":
            inner.post_processor = processors.BertProcessing(end, start)
        else:
            inner.post_processor = processors.RobertaProcessing(end, start, trim_offsets=False)
    return inner


def _spaced_mask(conventions: Conventions) -> str | None:
    """RoBERTa's mask takes in the space before it, unless the files give it other options."""
    settings = conventions.settings
    has_options = "added_tokens_decoder" in settings or isinstance(settings.get("mask_token"), dict)
    is_spaced = conventions.kind == "Roberta" and not has_options
    return conventions.token("mask_token") if is_spaced else None


def kept_whole_by_4_alone(
    inner: tokenizers.Tokenizer, conventions: Conventions, bare: bool
) -> set[str]:
    """Stretches of text that are one added token here, and that transformers 5 cuts up."""
    settings = conventions.settings
    roles = conventions.usual_roles | conventions.stated_roles
    known = {*map(content, roles.values()), *conventions.additions}
    # Of two lists of special tokens, version 5 reads only the first.
    lists = (settings.get(f"{name}_special_tokens") for name in ("extra", "additional"))
    known.update(map(content, next((tokens for tokens in lists if isinstance(tokens, list)), [])))
    if "added_tokens_decoder" in settings and conventions.newer_kind != PLAIN:
        known.update(map(content, settings["added_tokens_decoder"].values()))
    elif not bare:
        return set()
    added = {token.content for token in inner.get_added_tokens_decoder().values()}
    mask = _spaced_mask(conventions) if bare else None
    return (added - known) | ({f" {mask}"} if mask else set())


def bert_normalizer(settings: dict[str, Any], clean: bool = True) -> normalizers.Normalizer:
    return normalizers.BertNormalizer(
        clean_text=clean,
        lowercase=bool(settings.get("do_lower_case", True)),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=bool(settings.get("tokenize_chinese_chars", True)),
    )


def asked_ends(conventions: Conventions, start: bool) -> Ends:
    """By add_bos_token and add_eos_token. `start` is the default of the first."""
    bos, eos = conventions.token("bos_token"), conventions.token("eos_token")
    before = [bos] if bos and conventions.settings.get("add_bos_token", start) else []
    after = [eos] if eos and conventions.settings.get("add_eos_token") else []
    return before, after


def template(inner: tokenizers.Tokenizer, ends: Ends) -> processors.PostProcessor:
    before, after = ends
    single, second = [*before, "$A", *after], [*before, "$B:1", *after]
    return processors.TemplateProcessing(single, single + second, with_ids(inner, before + after))


def with_ids(inner: tokenizers.Tokenizer, tokens: list[str]) -> list[tuple[str, int]]:
    found = []
    for token in tokens:
        if (number := inner.token_to_id(token)) is None:
            raise ValueError(f"it lacks {token}")
        found.append((token, number))
    return found


def add_tokens(inner: tokenizers.Tokenizer, conventions: Conventions) -> None:
    """Added tokens are never cut up. New ones take the next free ids, so the order matters."""
    usual = [t for t in conventions.usual_roles.values() if inner.token_to_id(t) is not None]
    specials = [*conventions.stated_roles.values(), *usual, *conventions.other_specials]
    present = {token.content: token for token in inner.get_added_tokens_decoder().values()}

    listed = conventions.settings.get("added_tokens_decoder") or {}
    wanted = [_added(listed[number], special=False) for number in sorted(listed, key=int)]
    special_texts = set(map(content, specials))
    for text in sorted(conventions.additions, key=conventions.additions.__getitem__):
        if text not in present:
            wanted.append(_added(text, special=text in special_texts))
    known: set[str | None] = {*present, *(token.content for token in wanted)}
    for token in specials:
        if content(token) not in known:
            wanted.append(_added(token, special=True))
            known.add(content(token))

    changed = [token for token in wanted if repr(token) != repr(present.get(token.content))]
    if changed:
        inner.add_tokens(changed)


def _added(token: Any, special: bool) -> AddedToken:
    options = {"special": special}
    if isinstance(token, dict):
        options |= {name: token[name] for name in _OPTIONS if name in token}
    return AddedToken(content(token), **{"normalized": not options["special"]} | options)
