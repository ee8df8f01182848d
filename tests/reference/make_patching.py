"""Write tests/tiny/patching.json: patching, the logit lens and more, by hooks on transformers.

    python -m tests.reference.make_patching

Every change is a whole new run, with no batches and no cache.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import torch
import transformers

from tests.reference.make_answers import write
from tests.reference.task_cases import CASES, LAYOUTS, TINY, assemble

NAMES = """
    gpt2/next neox/next llama-3/next mistral/next qwen3/next gemma2/next bart/next
    bert/classes distilbert/classes modernbert/classes
""".split()
TEXT = "so the dog slept in"
OTHERS = ["so the fox slept in", "so the he slept in", "so a dog slept in", "so the dog he in"]
FROZEN = "output", "decoderoutput"
MLP = re.compile(r"\.\d+\.(mlp|output\.dense|ffn|fc2)$")


class Hooked:
    """A model whose runs take hooks by (name, layer), and record each of those values."""

    def __init__(self, name, folder):
        kind = getattr(transformers, CASES[name].model)
        self.model = kind.from_pretrained(folder, attn_implementation="eager", dtype=torch.float32)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.two_stacks = self.model.config.is_encoder_decoder
        modules = dict(self.model.named_modules())
        self.paths = {module: path for path, module in modules.items()}
        stacks = [m for m in modules.values() if isinstance(m, torch.nn.ModuleList)]
        self.last_stack = stacks[-1]
        for n, layer in enumerate(stacks[0]):
            layer.register_forward_pre_hook(lambda _, x, n=n: (self.hook("resid", n, x[0]), *x[1:]))
        for n, layer in enumerate(self.last_stack):
            layer.register_forward_hook(lambda _, x, y, n=n: self.after_layer(n, y))
        # What an MLP adds to the residual stream. In Gemma, that has passed a norm.
        pattern = re.compile("post_feedforward_layernorm") if "gemma" in name else MLP
        mlps = [module for path, module in modules.items() if pattern.search(path)]
        for n, mlp in enumerate(mlps[-len(self.last_stack) :]):
            mlp.register_forward_hook(lambda _, x, y, n=n: self.hook("mlp", n, y))
        source = sys.modules[kind.__module__]
        source.plain = self.plain = getattr(source, "plain", source.eager_attention_forward)
        source.eager_attention_forward = self.attend

    def hook(self, name, layer, value):
        self.seen[name, layer] = value = self.hooks.get((name, layer), lambda x: x)(value.clone())
        return value.clone()

    def after_layer(self, layer, output):
        if isinstance(output, tuple):
            return self.hook("out", layer, output[0]), *output[1:]
        return self.hook("out", layer, output)

    def attend(self, module, q, k, v, *arguments, **keywords):
        path = self.paths[module]
        layer = int(re.search(r"\.(\d+)\.", path)[1])
        # In an encoder-decoder the plain names are those of cross-attention.
        prefix = "" if not self.two_stacks or "encoder_attn" in path else path.split(".")[1]
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        module.num_key_value_groups = 1
        q, k, v = (self.hook(prefix + n, layer, x) for n, x in zip("qkv", (q, k, v), strict=True))
        _, pattern = self.plain(module, q, k, v, *arguments, **keywords)
        pattern = self.hook(prefix + "pattern", layer, pattern)
        return self.hook(prefix + "output", layer, pattern @ v).transpose(1, 2), pattern

    def run(self, text, hooks=None):
        """The log-probabilities of the answers. `seen` then has the values of this run."""
        self.hooks, self.seen = hooks or {}, {}
        inputs = {"input_ids": torch.tensor([self.tokenizer(text)["input_ids"]])}
        if self.two_stacks:
            settings = self.model.generation_config
            start = [settings.decoder_start_token_id, settings.forced_bos_token_id]
            inputs["decoder_input_ids"] = torch.tensor([[n for n in start if n is not None]])
        logits = self.model(**inputs).logits[0]
        return (logits if logits.ndim == 1 else logits[-1]).double().log_softmax(0)

    def positions(self, text):
        """The tokens of each word."""
        spans = self.tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
        ends = [match.end() for match in re.finditer(r"\S+", text)]
        words = [[] for _ in ends]
        for position, (_, end) in enumerate(spans):
            if end:  # a special token has (0, 0), and a lone space an empty span at its word
                words[next(n for n, last in enumerate(ends) if end <= last)].append(position)
        return words


def put(index, source):
    def hook(value):
        value[:, index] = 0 if source is None else source[:, index]
        return value

    return hook


def odds(logs, answer):
    return float(logs[answer] - torch.cat([logs[:answer], logs[answer + 1 :]]).logsumexp(0))


def measure(model):
    words = model.positions(TEXT)
    other = next(text for text in OTHERS if model.positions(text) == words)
    other_logs, theirs = model.run(other), model.seen
    logs, clean = model.run(TEXT), model.seen
    answer, last = int(logs.argmax()), len(model.last_stack) - 1
    layers, heads = range(last + 1), range(clean["q", 0].shape[1])

    def effect(hooks):
        return odds(logs, answer) - odds(model.run(TEXT, hooks), answer)

    def frozen(layer, head):
        names = (key for key in clean if key[0] in FROZEN)
        hooks = {key: put(slice(None), clean[key]) for key in names}
        sender = put(head, theirs["output", layer])(clean["output", layer].clone())
        return hooks | {("output", layer): put(slice(None), sender)}

    def path(layer, head, name):
        model.run(TEXT, frozen(layer, head))
        return effect({(name, last): put([0, 1], model.seen[name, last])})

    found = {"other": other, "against_score": odds(other_logs, answer), "last": last}
    found["layer"] = [
        [effect({("resid", n): put(word, theirs["resid", n])}) for word in words]
        for name, n in clean
        if name == "resid"
    ]
    for key, source in (("mlp", theirs), ("mlp zeroed", {})):
        found[key] = [
            effect({("mlp", n): put(slice(None), source.get(("mlp", n)))}) for n in layers
        ]
    for name in ("q", "k", "v", "pattern"):
        found[name] = [
            [effect({(name, n): put(h, theirs[name, n])}) for h in heads] for n in layers
        ]
    found["logits"] = [[effect(frozen(n, h)) for h in heads] for n in layers]
    for name in "q" if model.two_stacks else "qkv":
        found[f"through {name}"] = [[path(n, h, name) for h in heads] for n in layers[:-1]]
    all_frozen = {key: put(slice(None), clean[key]) for key in clean if key[0] in FROZEN}
    from_mlp = [all_frozen | {("mlp", n): put(slice(None), theirs["mlp", n])} for n in layers]
    found["mlp logits"] = list(map(effect, from_mlp))
    if not model.two_stacks:
        found["mlp through q"] = []
        for hooks in from_mlp[:-1]:
            model.run(TEXT, hooks)
            found["mlp through q"].append(effect({("q", last): put([0, 1], model.seen["q", last])}))
    kept = {(0, 1), (last, 0)}
    outside = {n: [h for h in heads if (n, h) not in kept] for n in layers}
    found["circuit"] = effect({("output", n): put(outside[n], theirs["output", n]) for n in layers})
    found["estimates"] = estimates(model, theirs, answer)
    found["together"] = effect({("output", 0): put(1, None), ("output", last): put([0, 1], None)})
    lens = [model.run(TEXT, {("out", last): put(slice(None), clean["out", n])}) for n in layers]
    found["lens"] = [[float(own[answer].exp()), 1 + int((own > own[answer]).sum())] for own in lens]
    return found if model.two_stacks else found | link(model, last, heads)


def estimates(model, theirs, answer):
    """Attribution patching, by torch's autograd: [layers, heads or tokens] for each activation."""
    with torch.enable_grad():
        logs = model.run(TEXT)
        score = logs[answer] - torch.cat([logs[:answer], logs[answer + 1 :]]).logsumexp(0)
        keys = [key for key in model.seen if key[0] in "q k v pattern output mlp".split()]
        gradients = torch.autograd.grad(score, [model.seen[key] for key in keys])
    found = {}
    for key, gradient in zip(keys, gradients, strict=True):
        products = ((model.seen[key] - theirs[key]) * gradient)[0]
        own = products.sum() if key[0] == "mlp" else products.sum(dim=(1, 2))
        found.setdefault(key[0], []).append(own.tolist())
    return found


def link(model, last, heads):
    """The attention from "in" to "slept", in head 1 of the last layer."""

    def score(text, hooks=None):
        model.run(text, hooks)
        *_, key, query = model.positions(text)
        return float(
            model.seen["pattern", last][0, 1, query][:, key].sum(1).mean().double().logit()
        )

    before, shorter = score(TEXT), ("the dog slept in", "so dog slept in", "so the slept in")
    ablated = [[score(TEXT, {("output", n): put(h, None)}) for h in heads] for n in range(last)]
    by_head = [[before - after for after in row] for row in ablated]
    return {
        "link": before,
        "link by word": [before - score(t) for t in shorter],
        "link by head": by_head,
    }


def likelihood(name, folder):
    """The log-probability of each token: after the start token, or with that token masked."""
    model = getattr(transformers, CASES[name].model).from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids, total = tokenizer(TEXT)["input_ids"], 0
    if name.endswith("next"):
        ids = [model.config.bos_token_id, *ids]
        logs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        return float(logs[range(len(ids) - 1), ids[1:]].sum())
    for n in range(1, len(ids) - 1):
        masked = torch.tensor([[*ids[:n], tokenizer.mask_token_id, *ids[n + 1 :]]])
        total += float(model(masked).logits[0, n].log_softmax(-1)[ids[n]])
    return total


if __name__ == "__main__":
    layouts, entries = json.loads(LAYOUTS.read_text("utf-8")), {}
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():

        def folder(name):
            return assemble(CASES[name], layouts[name], Path(tempfile.mkdtemp(dir=scratch)))

        entries["likelihood"] = {n: likelihood(n, folder(n)) for n in ("gpt2/next", "bert/mask")}
        for name in NAMES:
            entries[name] = measure(Hooked(name, folder(name)))
    write(TINY / "patching.json", entries)
