"""Remake tests/adapters/: random LoRA adapters for the tiny checkpoints, with what PEFT computes.

python -m tests.reference.make_adapters [NAME ...]
python -m tests.reference.make_adapters --real FOLDER   adapts published models, and compares

Each reference comes from the adapter as PEFT loads it again from its files.
"""

import argparse
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

import sdpa_cli
from tests.internals import load, passage_of
from tests.reference import peer

ADAPTERS = Path("tests/adapters")
TEXT, TARGET = "Thomas thought the dog saw a quick brown fox", "so he slept"
CLASSES = {
    "SEQ_CLS": transformers.AutoModelForSequenceClassification,
    "TOKEN_CLS": transformers.AutoModelForTokenClassification,
    "CAUSAL_LM": transformers.AutoModelForCausalLM,
    "SEQ_2_SEQ_LM": transformers.AutoModelForSeq2SeqLM,
    None: transformers.AutoModelForMaskedLM,
}
PATTERNS = {
    "rank_pattern": {"v_proj": 3, r"layers\.1\..*q_proj": 1},
    "alpha_pattern": {"^model.layers.0.self_attn.o_proj": 9, "proj": 50, "down_proj": 1},
}

RECIPES = {
    "gpt2": ("gpt2", "CAUSAL_LM", {"target_modules": "all-linear", "bias": "all"}),
    "gpt2-embeddings": ("gpt2", "CAUSAL_LM", {"target_modules": ["wte", "wpe", "c_attn"]}),
    "gpt2-output": ("gpt2", "CAUSAL_LM", {"target_modules": ["lm_head", "c_attn"]}),
    "gpt2-tied": (
        "gpt2",
        "CAUSAL_LM",
        {"target_modules": ["wte", "c_attn"], "ensure_weight_tying": True},
    ),
    "gpt2-copied": ("gpt2", "CAUSAL_LM", {"modules_to_save": ["wte", "ln_f"]}),
    "gpt2-bin": ("gpt2", "CAUSAL_LM", {"target_modules": ["wpe", "c_proj"]}),
    "gpt2-classifier": ("gpt2", "SEQ_CLS", {}),
    "llama-patterns": (
        "llama-bf16",
        "CAUSAL_LM",
        {"target_modules": "all-linear", "use_rslora": True, **PATTERNS},
    ),
    "gemma-embeddings": (
        "gemma2",
        "CAUSAL_LM",
        {"target_modules": ["embed_tokens", "q_proj"], "lora_alpha": 1},
    ),
    "gemma-tied": (
        "gemma2",
        "CAUSAL_LM",
        {"target_modules": ["embed_tokens", "q_proj"], "ensure_weight_tying": True},
    ),
    "gemma-tied-copy": (
        "gemma2",
        "CAUSAL_LM",
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "gemma-longer": ("gemma2", "CAUSAL_LM", {"target_modules": ["embed_tokens", "q_proj"]}),
    "t5": ("t5", "SEQ_2_SEQ_LM", {"target_modules": ["q", "o", "relative_attention_bias"]}),
    "bert-classifier": (
        "bert",
        "SEQ_CLS",
        {"target_modules": ["query", "dense"], "lora_bias": True, "bias": "lora_only"},
    ),
    "bert-tagger": ("bert-masked-lm-sharded", "TOKEN_CLS", {}),
    "bert-mask": ("bert-masked-lm-sharded", None, {"target_modules": ["word_embeddings", "dense"]}),
    "bert-no-pooler": ("bert-masked-lm-sharded", "SEQ_CLS", {"target_modules": ["query", "dense"]}),
    "deberta-classifier": (
        "deberta-unshared",
        "SEQ_CLS",
        {"target_modules": ["query_proj", "key_proj"], "modules_to_save": ["pooler"]},
    ),
    "distilbert-classifier": (
        "distilbert",
        "SEQ_CLS",
        {"target_modules": ["q_lin", "v_lin"], "bias": "all"},
    ),
}
REAL = {
    "distilbert": ("distilbert", "SEQ_CLS", {"target_modules": ["q_lin", "v_lin"]}),
    "bert": ("bert", "SEQ_CLS", {"bias": "all"}),
    "gpt2": ("gpt2", "CAUSAL_LM", {"target_modules": "all-linear"}),
    "smollm2": (
        "smollm2",
        "CAUSAL_LM",
        {"target_modules": "all-linear", "use_rslora": True, **PATTERNS},
    ),
}


def base_model(folder, base, task):
    labels = {"num_labels": 3} if task in ("SEQ_CLS", "TOKEN_CLS") else {}
    how = {"attn_implementation": "eager", "dtype": torch.float32}
    model = CLASSES[task].from_pretrained(base, **how, **labels)
    if folder.name.endswith("longer"):  # as for added tokens
        model.resize_token_embeddings(model.config.vocab_size + 8, mean_resizing=False)
    return model


def make_adapter(folder, base, task, settings, spread):
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 3, "task_type": task} | settings)
    model = peft.get_peft_model(base_model(folder, base, task), config)
    for tensor in model.parameters():
        if tensor.requires_grad:
            tensor.data += torch.randn_like(tensor) * spread
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder, safe_serialization=not folder.name.endswith("bin"))
    (folder / "README.md").unlink()


def reference_of(folder, base, task):
    model = peft.PeftModel.from_pretrained(base_model(folder, base, task), folder).eval()
    target = TARGET if task == "SEQ_2_SEQ_LM" else None
    text = TEXT if task else f"{TEXT} [MASK]"
    passage = passage_of(load(base), text, target=target)
    found = peer.attentions(model, passage)
    logits = peer.run(model, passage).logits[0].numpy()
    if task is None:
        logits = logits[-2]  # at the mask
    elif task.endswith("LM"):
        logits = logits[-1]
    if folder.name in ("gpt2", "llama-patterns") and base.startswith("tests"):
        merged = model.merge_and_unload()
        found["contribution"] = peer.contributions(merged, passage, slice(None))["self"]
    return found | {"logits": logits}


def compare_real(place):
    for name, (alias, task, settings) in REAL.items():
        folder, base = place / name, load(alias).name
        make_adapter(folder, base, task, settings, spread=0.02)
        theirs = reference_of(folder, base, task)
        ours, plain = (
            sdpa_cli.load(model).attention(TEXT, each="head", level="token", special="keep").weights
            for model in (folder, base)
        )
        ours, plain = (found.reshape(theirs["self"].shape) for found in (ours, plain))
        best = sdpa_cli.load(folder).predict(TEXT).to_dict()
        print(name, f"attention {abs(ours - theirs['self']).max():.0e}", end="; ")
        print(f"the adapter moves it by {abs(plain - theirs['self']).max():.2f}")
        print("  PEFT's best:", float(torch.tensor(theirs["logits"]).softmax(-1).max()))
        print("  sdpa's:", json.dumps(best["rows"][0]))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--real", type=Path, metavar="FOLDER")
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    if asked.real:
        compare_real(asked.real)
        return
    for name in asked.names or RECIPES:
        tiny, task, settings = RECIPES[name]
        folder, base = ADAPTERS / name, f"tests/tiny/{tiny}"
        make_adapter(folder, base, task, settings, spread=0.2)
        np.savez_compressed(folder / "reference.npz", **reference_of(folder, base, task))


if __name__ == "__main__":
    main()
