"""Tokenizers that have only a SentencePiece model, and texts that try them."""

import json
import shutil
from typing import NamedTuple

from tests.support import TINY

PIECES = TINY / "pieces"
TEXTS = [
    "Thomas thought the appointment was tomorrow, so he slept in.",
    "The Café's ``ﬁne'' (well-known) Ａ… 狐狸 🦊 Quiz schläft",
    "two  spaces,   three\tand\na line\u00a0end",
    " around ",
    "on May 2, he slept",
    "a <mask> or [MASK] in <extra_id_0> the <extra_id_1></s> end",
    "<s>a <start_of_turn>fox<|end|> <turn> [E1] b",
    ">>deu<< the fox",
]
PAIR = "the fox", "Who slept?"


class PieceCase(NamedTuple):
    family: str
    model: str  # a file in PIECES, or a tiny checkpoint that has its own
    file: str | None = None
    settings: dict | None = None


def listed(tokens):
    options = {"special": True, "normalized": False, "lstrip": False, "rstrip": False}
    return {"added_tokens_decoder": {n: {"content": t, **options} for n, t in tokens.items()}}


FAIRSEQ = "fairseq", "sentencepiece.bpe.model"
ALBERT = "albert", "albert", "spiece.model"
DEBERTA = "deberta-v2", "deberta", "spm.model"
LLAMA = "llama", "tokenizer.model"
NAMED = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
USUAL = {0: "<unk>", 1: "<s>", 2: "</s>"}

PIECE_CASES = {
    "t5": PieceCase("t5", "t5", "spiece.model"),
    "mt5": PieceCase("mt5", "mt5"),
    "marian": PieceCase("marian", "marian"),
    "xlm-roberta": PieceCase("xlm-roberta", *FAIRSEQ),
    "camembert": PieceCase("camembert", *FAIRSEQ),
    "albert": PieceCase(*ALBERT),
    "albert-cased": PieceCase(*ALBERT, {"do_lower_case": False, "keep_accents": True}),
    "deberta": PieceCase(*DEBERTA, {"do_lower_case": False, "vocab_type": "spm"}),
    "deberta-split": PieceCase(*DEBERTA, {"do_lower_case": True, "split_by_punct": True}),
    "llama": PieceCase("llama", *LLAMA, NAMED),
    "llama-newer": PieceCase("llama", *LLAMA, NAMED | {"legacy": False, "add_eos_token": True}),
    "mistral": PieceCase("mistral", *LLAMA, NAMED | {"legacy": True} | listed(USUAL)),
    "phi3": PieceCase(
        "phi3",
        *LLAMA,
        NAMED | {"add_bos_token": False, "legacy": False} | listed(USUAL | {401: "<|end|>"}),
    ),
    "gemma": PieceCase("gemma2", "gemma", "tokenizer.model", {"add_bos_token": True}),
}


def piece_folder(case, folder):
    """A config and a tokenizer, with no weights."""
    if case.file is None:
        return shutil.copytree(TINY / case.model, folder, dirs_exist_ok=True)
    shutil.copy(PIECES / f"{case.model}.model", folder / case.file)
    (folder / "config.json").write_text(json.dumps({"model_type": case.family}))
    (folder / "tokenizer_config.json").write_text(json.dumps(case.settings or {}))
    return folder
