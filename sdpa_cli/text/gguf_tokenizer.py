"""Build the tokenizer of a GGUF file from its metadata, to give the tokens of llama.cpp."""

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

from sdpa_cli.errors import ModelError
from sdpa_cli.text.pipeline import SPACE, implied_merges
from sdpa_cli.text.tokenizer_config import GENERIC, TokenizerConfig

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # types of token

# A file names the regular expressions that cut a text into pieces before BPE.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CLITIC, _LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORD, _CASED = rf"{_CLITIC}|{_LEAD}\p{{L}}+", f"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_LLAMA3 = "llama3 llama-v3 llama-bpe falcon3 pixtral"
_SPLITS = {
    "gpt-2 phi-2 olmo mpt": [_GPT2],
    "smollm starcoder refact command-r": [r"\p{N}", _GPT2],
    f"{_LLAMA3} dbrx smaug-bpe": [rf"{_WORD}|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"],
    "qwen2 deepseek-r1-qwen": [rf"{_WORD}|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"],
    "qwen35": [
        rf"{_CLITIC}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
        rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
    ],
    "deepseek-coder": [
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[\u0800-\u9fa5\uac00-\ud7ff]+",
        r"\p{N}",
    ],
    "default": [r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"],
    "tekken": [rf"{_CASED}|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"],
    "gpt-4o": [rf"{_CASED}{_CLITIC}?|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"],
}
PRE_TOKENIZERS = {name: splits for names, splits in _SPLITS.items() for name in names.split()}
# These take a piece whole if the vocabulary has it, and add a start token unless told otherwise.
_LIKE_LLAMA3 = (*_LLAMA3.split(), "tekken")


def from_gguf(name: str, metadata: dict[str, Any]) -> tuple[Tokenizer, TokenizerConfig]:
    given = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    kind, pre = given.get("model"), given.get("pre", "default")
    builders = {"gpt2": _byte_level, "llama": _sentencepiece, "gemma4": _gemma4, "bert": _wordpiece}
    if kind not in builders or (kind == "gpt2" and pre not in PRE_TOKENIZERS):
        what = f"pre-tokenizer {pre}" if kind == "gpt2" else f"tokenizer {kind}"
        raise ModelError(
            f"{name} needs the {what}, which sdpa doesn't implement, so its tokens would be wrong. "
            "Name the original model with --tokenizer."
        )
    try:
        tokens = given["tokens"]
        ids = {token: index for index, token in enumerate(tokens)}
        backend = builders[kind](given, ids)
        is_phi3 = kind == "llama" and given.get("general.architecture") == "phi3"
        backend.add_tokens(
            [
                AddedToken(
                    token,
                    normalized=False,
                    special=token_type != _USER_DEFINED,
                    rstrip=is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>"),
                )
                for token, token_type in zip(tokens, given.get("token_type", ()), strict=False)
                if token_type in (_UNKNOWN, _CONTROL, _USER_DEFINED)
            ]
        )
        roles = {r: tokens[given[k]] for r in ("bos", "eos") if (k := f"{r}_token_id") in given}
        adds_bos = given.get("add_bos_token", kind != "gpt2" or pre in _LIKE_LLAMA3)
        template = ["bos"] * adds_bos + ["$A"] + ["eos"] * given.get("add_eos_token", False)
        named = [{"id": r, "ids": [ids[token]], "tokens": [token]} for r, token in roles.items()]
        if kind != "bert":
            backend.post_processor = processors.TemplateProcessing(template, special_tokens=named)
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"The tokenizer in {name} is damaged ({error}). Fetch it again.") from None
    settings = {f"{role}_token": token for role, token in roles.items()}
    if "tokenizer.chat_template" in metadata:
        settings["chat_template"] = metadata["tokenizer.chat_template"]
    return backend, TokenizerConfig("gguf", settings | {"tokenizer_class": GENERIC}, {})


def _byte_level(given: dict[str, Any], ids: dict[str, int]) -> Tokenizer:
    backend = Tokenizer(models.BPE(ids, _merges(given), ignore_merges=given["pre"] in _LIKE_LLAMA3))
    splits = [pre_tokenizers.Split(Regex(one), "isolated") for one in PRE_TOKENIZERS[given["pre"]]]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    backend.decoder = decoders.ByteLevel()
    return backend


def _merges(given: dict[str, Any]) -> list[tuple[str, str]]:
    return [tuple(merge.split(" ", 1)) for merge in given["merges"]]


def _wordpiece(given: dict[str, Any], ids: dict[str, int]) -> Tokenizer:
    """The file marks the pieces that start a word, where BERT marks those that continue one."""
    pieces = {
        one[1:] if one.startswith(SPACE) else one if one[0] + one[-1] == "[]" else f"##{one}": index
        for one, index in ids.items()
    }
    backend = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    ends = ((name, ids[name]) for name in ("[SEP]", "[CLS]"))
    backend.post_processor, backend.decoder = processors.BertProcessing(*ends), decoders.WordPiece()
    return backend


def _gemma4(given: dict[str, Any], ids: dict[str, int]) -> Tokenizer:
    return _with_space_marks(given, ids, _merges(given))


def _sentencepiece(given: dict[str, Any], ids: dict[str, int]) -> Tokenizer:
    pieces = sorted(ids, key=lambda piece: -given["scores"][ids[piece]])
    return _with_space_marks(given, ids, implied_merges(pieces, ids))


def _with_space_marks(
    given: dict[str, Any], ids: dict[str, int], merges: list[tuple[str, str]]
) -> Tokenizer:
    unknown = given["tokens"][given.get("unknown_token_id", 0)]
    backend = Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    prefix = int(given.get("add_space_prefix", True))
    steps = [*[normalizers.Prepend(SPACE)] * prefix, normalizers.Replace(" ", SPACE)]
    backend.normalizer = normalizers.Sequence(steps)
    back = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*back, decoders.Strip(" ", left=prefix)])
    return backend
