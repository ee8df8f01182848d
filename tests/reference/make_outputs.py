"""Remake tests/tiny/outputs.npz: what goes into W_O and what comes out, in the last layer.

    python -m tests.reference.make_outputs

Needs torch, transformers and peft.
"""

import json

import numpy as np

from tests.support import ROOT, TINY

TEXT, TARGET = "Thomas thought the dog saw a quick brown fox", "so he slept"
FILE = TINY / "outputs.npz"

# A folder under tests/, the kind of attention if it has several, and how the name of W_O ends.
CASES = {
    "bert": ("tiny/bert", None, "attention.output.dense"),
    "albert": ("tiny/albert", None, "attention.dense"),
    "deberta": ("tiny/deberta-v3", None, "attention.output.dense"),
    "modernbert": ("tiny/modernbert", None, "attn.Wo"),
    "gpt2": ("tiny/gpt2", None, "attn.c_proj"),
    "neox": ("tiny/neox", None, "attention.dense"),
    "llama": ("tiny/llama-3", None, "o_proj"),
    "qwen3": ("tiny/qwen3", None, "o_proj"),
    "gemma2": ("tiny/gemma2", None, "o_proj"),
    "t5-cross": ("tiny/t5", "cross", "EncDecAttention.o"),
    "bart-cross": ("tiny/bart", "cross", "encoder_attn.out_proj"),
    "bart-decoder": ("tiny/bart", "decoder", "self_attn.out_proj"),
    "gpt2-lora": ("adapters/gpt2", None, "attn.c_proj"),
}


def outputs(place, kind, ending):
    import torch
    import transformers

    base = folder = ROOT / "tests" / place
    if (adapter := folder / "adapter_config.json").exists():
        base = ROOT / json.loads(adapter.read_text("utf-8"))["base_model_name_or_path"]
    loader = transformers.AutoModelForSeq2SeqLM if kind else transformers.AutoModel
    if base != folder:
        loader = transformers.AutoModelForCausalLM
    model = loader.from_pretrained(base, dtype=torch.float32, attn_implementation="eager")
    if base != folder:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, folder)
    seen = []
    for name, module in model.eval().named_modules():
        if name.endswith(ending):
            assert base == folder or hasattr(module, "lora_A"), "the adapter must change W_O"
            module.register_forward_hook(lambda _, given, made: seen.append((given[0], made)))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(base / "tokenizer.json"))
    ids = {"input_ids": TEXT, "labels": TARGET} if kind else {"input_ids": TEXT}
    with torch.no_grad():
        model(**{name: torch.tensor([tokenizer(text).input_ids]) for name, text in ids.items()})
    return [side[0].numpy() for side in seen[-1]]


if __name__ == "__main__":
    arrays = {}
    for name, case in CASES.items():
        arrays[f"{name}/joined"], arrays[f"{name}/output"] = outputs(*case)
    np.savez_compressed(FILE, **arrays)
