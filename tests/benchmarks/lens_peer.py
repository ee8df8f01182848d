"""Patch every head of GPT-2 with TransformerLens' own function for that. `race.py` runs it."""

import sys

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

name, text, against = sys.argv[1:]
torch.set_grad_enabled(False)
model = TransformerBridge.boot_transformers(name, device="cpu")
answer, versus = (model.to_single_token(word) for word in (" Mary", " John"))


def score(logits):
    return logits[0, -1, answer] - logits[0, -1, versus]


tokens = model.to_tokens(text, prepend_bos=True)
_, theirs = model.run_with_cache(model.to_tokens(against, prepend_bos=True))
patched = patching.get_act_patch_attn_head_out_all_pos(model, tokens, theirs, score)
print(float((score(model(tokens)) - patched).abs().max()), file=sys.stderr)
