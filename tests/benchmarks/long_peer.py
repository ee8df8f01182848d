"""The rows of a reply after a long prompt, timed with loading left out. `race.py` runs it.

The peer runs the prompt with fused attention and keeps its keys and values, then the reply with
eager attention. Both sides save the mean of all heads.
"""

import sys
import time
from pathlib import Path

import numpy as np

side, name, file, reply, output = sys.argv[1:]
prompt = Path(file).read_text("utf-8")


def ours():
    import sdpa_cli

    model = sdpa_cli.load(name)
    options = {"target": reply, "rows": "reply", "level": "token", "special": "keep"}
    return lambda text: model.attention(text, **options).weights


def theirs():
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()

    @torch.inference_mode()
    def rows(text):
        before, after = (tokenizer(part, return_tensors="pt").input_ids for part in (text, reply))
        model.set_attn_implementation("sdpa")
        cache = model(before, use_cache=True).past_key_values
        model.set_attn_implementation("eager")
        layers = model(after, past_key_values=cache, output_attentions=True).attentions
        return torch.cat(layers).mean(dim=(0, 1)).numpy()

    return rows


work = {"ours": ours, "theirs": theirs}[side]()
work(prompt[:200])
start = time.perf_counter()
weights = work(prompt)
seconds = time.perf_counter() - start
np.save(output, weights)
print(seconds, file=sys.stderr)
