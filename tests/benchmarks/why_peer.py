"""`why`'s peers: what a skilled user writes with transformers. `race.py` runs it."""

import sys

import torch
import transformers

task, name, text = sys.argv[1:4]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)


def heads(against=None):
    """A pre-hook on each W_O edits one head in each row of a batch: a layer's heads to a pass."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    count = model.config.n_head
    answer, versus = (tokenizer.encode(word)[0] for word in (" Mary", " John"))
    projections = [block.attn.c_proj for block in model.transformer.h]

    def scores(prompt, rows):
        ids = torch.tensor([tokenizer.encode(tokenizer.bos_token + prompt)] * rows)
        logits = model(ids, logits_to_keep=1, use_cache=False).logits[:, -1]
        return logits[:, answer] - logits[:, versus]

    theirs = {}
    if against:
        hooks = [
            projection.register_forward_pre_hook(lambda own, given: theirs.update({own: given[0]}))
            for projection in projections
        ]
        scores(against, 1)
        for hook in hooks:
            hook.remove()

    def edit(own, given):
        mixed = given[0].unflatten(-1, (count, -1)).clone()
        for head in range(count):
            other = theirs[own][0].unflatten(-1, (count, -1))[:, head] if against else 0
            mixed[head, :, head] = other
        return mixed.flatten(-2)

    whole, effects = scores(text, 1), []
    for projection in projections:
        with projection.register_forward_pre_hook(edit):
            effects.append(whole - scores(text, count))
    return torch.cat(effects)


def words():
    """All deletions, in batches of 32. They are of nearly one length, so little is padding."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    whole = text.split()
    texts = [text, *(" ".join(whole[:n] + whole[n + 1 :]) for n in range(len(whole)))]
    batches = (texts[start : start + 32] for start in range(0, len(texts), 32))
    inputs = (tokenizer(batch, padding=True, return_tensors="pt") for batch in batches)
    logits = torch.cat([model(**given).logits for given in inputs])
    odds = (logits[:, 0] - logits[:, 1]) * (logits[0, 0] - logits[0, 1]).sign()
    return odds[0] - odds[1:]


with torch.inference_mode():
    effects = heads(*sys.argv[4:]) if task == "heads" else words()
print(float(effects.abs().max()), file=sys.stderr)
