"""`why`'s peers: what a skilled user writes with transformers. `race.py` runs it.

    why_peer.py TASK MODEL once|warm TEXT [OTHER TEXT]

It prints the largest effect, and the seconds of its last pass. `warm` makes a pass beforehand.
"""

import json
import sys
import time
from contextlib import ExitStack
from functools import partial

import torch
import transformers

task, name, passes, *texts = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
is_classifier = task in ("words", "reviews", "classes", "zero_shot", "integrated")
kind = "AutoModelForSequenceClassification" if is_classifier else "AutoModelForCausalLM"
model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def scores(prompt, rows):
    """log P(Mary) − log P(John), for so many copies of the prompt."""
    answer, versus = (tokenizer.encode(word)[0] for word in (" Mary", " John"))
    ids = torch.tensor([tokenizer.encode(tokenizer.bos_token + prompt)] * rows)
    logits = model(ids, logits_to_keep=1, use_cache=False).logits[:, -1]
    return logits[:, answer] - logits[:, versus]


def inputs_of(modules, prompt):
    seen = {}
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(
                module.register_forward_pre_hook(lambda own, given: seen.update({own: given[0]}))
            )
        scores(prompt, 1)
    return seen


def heads(text, against=None, freeze=False):
    """A pre-hook on each W_O edits one head in each row of a batch: a layer's heads to a pass."""
    count = model.config.n_head
    projections = [block.attn.c_proj for block in model.transformer.h]
    theirs = inputs_of(projections, against) if against else {}
    clean = inputs_of(projections, text) if freeze else {}

    def edit(own, given):
        mixed = given[0].unflatten(-1, (count, -1)).clone()
        for head in range(count):
            other = theirs[own][0].unflatten(-1, (count, -1))[:, head] if against else 0
            mixed[head, :, head] = other
        return mixed.flatten(-2)

    def keep(own, given):
        return clean[own].repeat(count, 1, 1)

    whole, effects = scores(text, 1), []
    for layer, projection in enumerate(projections):
        with ExitStack() as hooks:
            hooks.enter_context(projection.register_forward_pre_hook(edit))
            for later in projections[layer + 1 :] if freeze else ():
                hooks.enter_context(later.register_forward_pre_hook(keep))
            effects.append(whole - scores(text, count))
    return torch.cat(effects)


def logits(text, against):
    """Path patching to the logits: later heads keep their clean outputs."""
    return heads(text, against, freeze=True)


def layers(text, against):
    """The residual stream at each token: a layer's tokens to a pass."""
    theirs = inputs_of(model.transformer.h, against)
    rows = torch.arange(len(tokenizer.encode(text)))

    def edit(own, given):
        stream = given[0].clone()
        stream[rows, rows + 1] = theirs[own][0, 1:]
        return stream, *given[1:]

    whole, effects = scores(text, 1), []
    for block in model.transformer.h:
        with block.register_forward_pre_hook(edit):
            effects.append(whole - scores(text, len(rows)))
    return torch.cat(effects)


def circuit(text, against, kept):
    """Three runs: the text, the other, and the text with every head outside `kept` patched."""
    count, projections = model.config.n_head, [block.attn.c_proj for block in model.transformer.h]
    theirs, whole = inputs_of(projections, against), scores(text, 1)

    def edit(layer, own, given):
        is_kept = torch.tensor([f"{layer}.{head}" in kept.split(",") for head in range(count)])
        return torch.where(
            is_kept.repeat_interleave(given[0].shape[-1] // count), given[0], theirs[own]
        )

    with ExitStack() as hooks:
        for layer, projection in enumerate(projections):
            hooks.enter_context(projection.register_forward_pre_hook(partial(edit, layer)))
        return whole - scores(text, 1)


def zero_shot(text, listed):
    """One padded batch, which is faster than the pipeline's run for each class."""
    pairs = [(text, f"This example is {name}.") for name in listed.split(",")]
    logits = model(**tokenizer(pairs, padding=True, return_tensors="pt")).logits
    return logits[:, model.config.label2id["entailment"]].softmax(0)


def classes(text, listed):
    """Each word deleted, with every class, as the zero-shot pipeline scores them."""
    whole, names = text.split(), listed.split(",")
    texts = [text, *(" ".join(whole[:n] + whole[n + 1 :]) for n in range(len(whole)))]
    pairs = [(one, f"This example is {name}.") for one in texts for name in names]
    batches = (pairs[start : start + 32] for start in range(0, len(pairs), 32))
    encoded = (tokenizer(batch, padding=True, return_tensors="pt") for batch in batches)
    logits = torch.cat([model(**given).logits for given in encoded])
    logs = logits[:, model.config.label2id["entailment"]].reshape(len(texts), -1).log_softmax(-1)
    odds = logs[:, logs[0].argmax()].exp().logit()
    return odds[0] - odds[1:]


def integrated(text):
    """Captum's integrated gradients, for each token. It measures nothing afterwards."""
    from captum.attr import LayerIntegratedGradients

    def odds(ids):
        logits = model(ids).logits
        return logits[:, 1] - logits[:, 0]

    ids = tokenizer(text, return_tensors="pt").input_ids
    start = torch.where(torch.isin(ids, torch.tensor(tokenizer.all_special_ids)), ids, 0)
    method = LayerIntegratedGradients(odds, model.get_input_embeddings())
    return method.attribute(ids, start, n_steps=32, method="riemann_middle").sum(-1)


def knockout(text, reply):
    """The prompt runs once. Each variant runs the reply against its KV cache, with a line hidden.

    Variants are laid end to end in one sequence, since a batch would need copies of the cache.
    """
    encoded, ids = tokenizer(text, return_offsets_mapping=True), tokenizer.encode(reply)
    line_of = torch.tensor([text.count("\n", 0, end - 1) for _, end in encoded["offset_mapping"]])
    is_break = torch.tensor([text[end - 1] == "\n" for _, end in encoded["offset_mapping"]])
    *prompt, last = encoded["input_ids"]
    cache = model(torch.tensor([prompt]), logits_to_keep=1).past_key_values
    own, totals = torch.tensor([last, *ids[:-1]]), []
    for lines in torch.arange(-1, int(line_of.max()) + 1).split(13):
        seen = ((line_of != lines[:, None]) | is_break).repeat_interleave(len(own), 0)
        later = torch.block_diag(*[torch.ones(len(own), len(own)).tril()] * len(lines)).bool()
        later[:, :: len(own)] &= seen[:, -1:]
        later.fill_diagonal_(True)
        logs = (
            model(
                own.repeat(len(lines))[None],
                attention_mask=torch.cat([seen[:, :-1], later], 1)[None, None],
                position_ids=(len(prompt) + torch.arange(len(own))).repeat(len(lines))[None],
                past_key_values=cache,
            )
            .logits[0]
            .log_softmax(-1)
        )
        cache.crop(-len(own) * len(lines))
        totals.append(
            logs[torch.arange(len(logs)), ids * len(lines)].reshape(len(lines), -1).sum(1)
        )
    return torch.cat(totals)[:1] - torch.cat(totals)


def in_batches(texts, size):
    """Sorted by length, so that little is padding."""
    texts = sorted(texts, key=len, reverse=True)
    for start in range(0, len(texts), size):
        yield tokenizer(texts[start : start + size], padding=True, return_tensors="pt")


def reviews(listed):
    """The fall in log-odds from the longest of these texts to each."""
    logits = torch.cat([model(**given).logits for given in in_batches(json.loads(listed), 32)])
    odds = (logits[:, 0] - logits[:, 1]) * (logits[0, 0] - logits[0, 1]).sign()
    return odds[0] - odds[1:]


def words(text):
    whole = text.split()
    shorter = (" ".join(whole[:n] + whole[n + 1 :]) for n in range(len(whole)))
    return reviews(json.dumps([text, *shorter]))


def prompts(listed, reply):
    """The reply's log-probability after each prompt. Only its own logits are computed."""
    tokenizer.padding_side, ids = "left", torch.tensor(tokenizer.encode(reply))
    totals = []
    for given in in_batches([prompt + reply for prompt in json.loads(listed)], 8):
        logs = model(**given, logits_to_keep=len(ids) + 1, use_cache=False).logits.log_softmax(-1)
        totals.append(logs[:, torch.arange(len(ids)), ids].sum(-1))
    return torch.cat(totals)[:1] - torch.cat(totals)


with torch.inference_mode(task != "integrated"):
    for _ in range(2 if passes == "warm" else 1):
        start = time.perf_counter()
        effects = globals()[task](*texts)
print(float(effects.abs().max()), time.perf_counter() - start, file=sys.stderr)
