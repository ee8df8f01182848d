"""Remake tests/tiny/: random checkpoints, with what transformers computes from them.

python -m tests.reference.make_tiny [--references-only] [NAME ...]

The outputs in tests/released/ were made with these very weights, so remake only the references
of a checkpoint that exists.
"""

import argparse
import copy
import json
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.options import InputOptions
from tests.internals import load
from tests.reference import peer, piece_models
from tests.reference.recipes import GENERATED, PAIR, RECIPES, SOME_HEADS, TARGET, TEXT

TINY = Path(__file__).parents[1] / "tiny"
CHAT = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content | trim }}</s>\n{% endfor %}<s>assistant\n"
)


def word_pieces():
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    words = (
        "the quick brown fox thomas thought was so he slept in dog saw who appoint ##ment tom "
        "##orrow"
    )
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *".,?!'-[]/$_:=()<>"]
    vocabulary += [f"##{letter}" for letter in letters] + words.split()
    tokenizer = Tokenizer(
        models.WordPiece({t: i for i, t in enumerate(vocabulary)}, unk_token="[UNK]")
    )
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(vocabulary[:5])
    tokenizer.enable_truncation(8)  # as the sentence-transformers files do, at 128
    tokenizer.enable_padding(length=8)
    return tokenizer


def byte_pairs(template):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=304,
        special_tokens=["<s>", "<pad>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT, TARGET, "a quick brown fox"], trainer)
    if template:
        tokenizer.post_processor = template
    return tokenizer


TOKENIZERS = {
    "pieces": word_pieces(),
    "bytes": byte_pairs(None),
    "framed": byte_pairs(processors.RobertaProcessing(("</s>", 2), ("<s>", 0))),
    "ended": byte_pairs(processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])),
}


def save_tokenizer(name, folder):
    """Returns what the config must say of it."""
    folder.mkdir()
    if name in piece_models.SAVERS:
        return piece_models.SAVERS[name](folder)
    TOKENIZERS[name].save(str(folder / "tokenizer.json"), pretty=False)
    return {
        "vocab_size": TOKENIZERS[name].get_vocab_size(),
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": 0 if name == "pieces" else 1,
    }


def make_checkpoint(name, recipe):
    folder = TINY / name
    settings = copy.deepcopy(recipe.config)
    settings.get("text_config", settings).update(save_tokenizer(recipe.tokenizer, folder))
    kind = getattr(transformers, recipe.model)
    model = kind(kind.config_class(**settings))
    if name in ("flan-t5", "mt5"):
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
    if name == "bart":
        model.generation_config.forced_bos_token_id = 0

    # Weights far larger than the usual start, so that attention is far from uniform.
    torch.manual_seed(0)
    for key, tensor in [
        *model.named_parameters(),
        *((k, b) for k, b in model.named_buffers() if "logits" in k or "scalar" in k),
    ]:
        is_gain = "norm" in key.lower() or "ln_" in key
        is_offset = name.startswith(("gemma2", "gemma3", "embeddinggemma", "qwen3.5"))
        centre = 1 if is_gain and key.endswith("weight") and not is_offset else 0
        if key.endswith(("layer_scalar", "router.scale", "expert_scale", "attn.norm.weight")):
            is_gain = centre = 1
        tensor.data = centre + torch.randn_like(tensor) * (
            0.2 if is_gain else 0.25 if "t5" in name else 0.4
        )
    if name == "marian":  # it would write nothing but padding, if that weren't banned
        model.generation_config.bad_words_ids = [[model.config.pad_token_id]]
        model.final_logits_bias[0, model.config.pad_token_id] = 20
    model.to(getattr(torch, recipe.dtype)).save_pretrained(folder, max_shard_size=recipe.shard)
    if name == "llama-bf16":
        (folder / "chat_template.jinja").write_text(CHAT + "\n", "utf-8")


def make_reference(name):
    folder = TINY / name
    ours = load(str(folder))
    form = ours.sizes.form
    feeding = InputOptions(
        pair=PAIR if form == "encoder" else None,
        target=TARGET if form == "encoder-decoder" else None,
    )
    passage = prepare_input(ours, TEXT, feeding)
    theirs = peer.load(folder)
    reference = peer.attentions(theirs, passage) | peer.hidden_states(theirs, passage)
    for which, heads in (("all", slice(None)), ("some", SOME_HEADS)):
        if name.startswith("qwen3.5"):  # whose gated heads have no such view
            break
        for kind, maps in peer.contributions(theirs, passage, heads).items():
            reference[f"contribution_{kind}_{which}"] = maps
    if form != "encoder":
        writer = peer.load(folder, generative=True)
        reference["logits"] = peer.last_logits(writer, passage)
        reference["generated"] = np.array(peer.greedy(writer, passage.tokens.ids, GENERATED))
    np.savez_compressed(folder / "reference.npz", ids=passage.tokens.ids, **reference)


def formula_cases():
    """Outputs of torch's own scaled_dot_product_attention, in float64."""
    torch.manual_seed(0)

    def draw(*shape):
        return (torch.randn(*shape, dtype=torch.float64) * 1.5).round(decimals=2)

    mask = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 0]]).bool()
    plain = draw(3, 5), draw(4, 5), draw(4, 2)
    cases = {
        "plain": (plain, {}, {}),
        "scaled": (plain, {"scale": 0.3}, {"scale": 0.3}),
        "causal": (plain, {"is_causal": True}, {"causal": True}),
        "masked": (plain, {"attn_mask": mask}, {"mask": mask.tolist()}),
        "biased": (plain, {"attn_mask": (bias := draw(3, 4))}, {"bias": bias.tolist()}),
        "grouped": (
            (draw(2, 6, 3, 4), draw(2, 2, 3, 4), draw(2, 2, 3, 2)),
            {"enable_gqa": True},
            {},
        ),
    }
    attend = torch.nn.functional.scaled_dot_product_attention
    return {
        name: {
            "qkv": [m.tolist() for m in qkv],
            "options": ours,
            "output": attend(*qkv, **theirs).tolist(),
        }
        for name, (qkv, theirs, ours) in cases.items()
    }


def make_others():
    default = load("minilm")
    found = peer.attentions(
        peer.load(default.folder.path), prepare_input(default, TEXT, InputOptions())
    )
    np.savez_compressed(TINY / "minilm.npz", **found)
    (TINY / "formula.json").write_text(json.dumps(formula_cases()) + "\n")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--references-only", action="store_true", help="keep the checkpoints")
    asked = parser.parse_args()
    for name in asked.names or RECIPES:
        if not asked.references_only:
            shutil.rmtree(TINY / name, ignore_errors=True)
            make_checkpoint(name, RECIPES[name])
        make_reference(name)
    if not asked.names and not asked.references_only:
        make_others()


if __name__ == "__main__":
    main()
