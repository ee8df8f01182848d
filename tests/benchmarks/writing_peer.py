"""Times the greedy generation of 64 tokens, by sdpa or by transformers. `race.py` runs it."""

import sys
import time

side, name, text = sys.argv[1:]
TOKENS = 64

if side == "ours":
    import sdpa_cli
    from sdpa_cli.engine.generate import generate

    model = sdpa_cli.load(name).loaded
    prompt = model.tokenizer.encode(text).ids

    def write(count):
        return generate(model, prompt, count)[0]
else:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    prompt = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")

    def write(count):
        with torch.inference_mode():
            written = model.generate(**prompt, max_new_tokens=count, do_sample=False)
        return written[0, prompt["input_ids"].shape[1] :].tolist()


write(2)  # loading is left out, and that includes the first pass
start = time.perf_counter()
ids = write(TOKENS)
seconds = time.perf_counter() - start
assert len(ids) == TOKENS
print(f"\n{ids}\n{seconds}", file=sys.stderr)
