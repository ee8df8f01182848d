"""Tiny checkpoints with other tokenizer files, and a text that shows what those change."""

import json
from typing import NamedTuple

from tests.support import altered

CONFIG, SPECIALS, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
MARKED = "[E1] the fox [/E1] Covid [MASK]"
ENDING = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"


class Case(NamedTuple):
    base: str
    text: str
    files: dict
    bare: bool = False  # a vocabulary takes the place of tokenizer.json
    chat: bool = False
    pair: str | None = None


def settings(**values):
    return {CONFIG: values}


LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
STRIPPING = {"2": {"content": "</s>", "lstrip": True, "special": True, "normalized": False}}

CASES = {
    "cased": Case("bert", "The fox", settings(do_lower_case=False)),
    "accents-kept": Case("bert", "the café", settings(strip_accents=False)),
    "accents-cased": Case("bert", "café The", settings(do_lower_case=False, strip_accents=True)),
    "chinese-joined": Case("distilbert", "a 狐狸", settings(tokenize_chinese_chars=False)),
    "plain-class-stays-uncased": Case("bert", "The fox", settings(do_lower_case=False, **PLAIN)),
    "specials-split": Case("bert", "a [MASK]", settings(split_special_tokens=True)),
    "no-segments": Case(
        "bert", "a fox", settings(model_input_names=["input_ids", "attention_mask"]), pair="he"
    ),
    "segments-plain": Case("bert", "a fox", settings(**PLAIN), pair="he"),
    "segments-distilled": Case(
        "bert", "a fox", settings(tokenizer_class="DistilBertTokenizer"), pair="he"
    ),
    "segments": Case("bert", "a fox", settings(), pair="he"),
    "prefix-gpt2": Case("gpt2", "slept in", settings(add_prefix_space=True)),
    "prefix-roberta": Case("roberta-bf16", "slept in", settings(add_prefix_space=True)),
    "prefix-neox": Case("neox", "slept in", settings(add_prefix_space=True)),
    "prefix-plain": Case("gpt2", "slept in", settings(add_prefix_space=True, **PLAIN)),
    "start-gpt2": Case("gpt2", "a fox", settings(add_bos_token=True, bos_token="<s>")),
    "start-llama": Case("llama-3", "a fox", settings(add_bos_token=True, **LLAMA)),
    "no-start-llama": Case("llama-3", "a fox", settings(add_bos_token=False, **LLAMA)),
    "end-neox": Case("neox", "a fox", settings(add_eos_token=True, eos_token="</s>")),
    "other-separator": Case("bert", "a fox", settings(sep_token="[PAD]")),
    "listed-options": Case("gpt2", "a </s> b", settings(added_tokens_decoder=STRIPPING)),
    "special-in-vocabulary": Case("bert", "outfoxed", settings(additional_special_tokens=["fox"])),
    "added-beside-the-file": Case("bert", MARKED, {ADDED: {"covid": 900}}),
    "bare-added": Case(
        "bert",
        MARKED,
        {
            ADDED: {"covid": 902, "[E1]": 900, "[/E1]": 901},
            SPECIALS: {"additional_special_tokens": ["[E1]", "[/E1]"]},
        },
        bare=True,
    ),
    "bare-specials": Case(
        "bert", MARKED, settings(additional_special_tokens=["[E1]", "[/E1]"]), bare=True
    ),
    "bare-two-lists": Case(
        "bert",
        MARKED,
        settings(additional_special_tokens=["[E1]"])
        | {SPECIALS: {"additional_special_tokens": ["[E1]", "[/E1]"]}},
        bare=True,
    ),
    "bare-mask": Case("roberta-bf16", "a # b", {SPECIALS: {"mask_token": "#"}}, bare=True),
    "unlisted": Case("gpt2", "a <pad> b", settings(added_tokens_decoder=STRIPPING)),
    "bare-roles": Case("bert", "a ☃", {SPECIALS: {"unk_token": "[PAD]"}}, bare=True),
    "bare-start": Case("gpt2", "a fox", settings(add_bos_token=True, bos_token="<s>"), bare=True),
    "chat-by-class": Case("llama-3", "a fox", settings(chat_template=ENDING, **LLAMA), chat=True),
    "chat-by-map": Case(
        "gpt2",
        "a fox",
        settings(chat_template=ENDING)
        | {SPECIALS: {"bos_token": "<pad>", "eos_token": {"content": "</s>"}}},
        chat=True,
    ),
}


def folder_of(case, scratch):
    folder = altered(case.base, scratch)
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    for name, values in case.files.items():
        (folder / name).write_text(json.dumps(values))
    if case.bare:
        make_bare(folder)
    return folder


def make_bare(folder):
    model = json.loads((folder / "tokenizer.json").read_text("utf-8"))["model"]
    (folder / "tokenizer.json").unlink()
    if "merges" in model:
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        merges = "".join(f"{a} {b}\n" for a, b in model["merges"])
        (folder / "merges.txt").write_text("#version: 0.2\n" + merges, "utf-8")
    else:
        (folder / "vocab.txt").write_text("\n".join(model["vocab"]) + "\n", "utf-8")
