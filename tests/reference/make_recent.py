"""Write tests/tiny/recent.json: `why` by word, head and MLP, with hooks on transformers.

python -m tests.reference.make_recent
"""

import json

import torch
from tokenizers import Tokenizer

from tests.reference import peer
from tests.reference.task_cases import TINY
from tests.reference.why_cases import RECENT_MODELS, RECENT_TEXTS


def effects(name):
    model, (text, other) = peer.load(TINY / name, generative=True), RECENT_TEXTS
    tokenizer = Tokenizer.from_file(str(TINY / name / "tokenizer.json"))

    def logs(text):
        ids = torch.tensor([tokenizer.encode(text).ids])
        return model(ids, use_cache=False).logits[0, -1].double().log_softmax(-1)

    def score(text):
        log_p = logs(text)[answer]
        return float(log_p - torch.log(-torch.expm1(log_p)))

    def modules(ending):
        named = model.named_modules()
        return [one for path, one in named if path.endswith(ending) and "vis" not in path]

    answer, words = int(logs(text).argmax()), text.split()
    shorter = (" ".join(words[:n] + words[n + 1 :]) for n in range(len(words)))
    after = {"word": list(map(score, shorter)), "head": [], "mlp": []}
    heads = model.config.get_text_config().num_attention_heads
    for projection in modules("o_proj"):
        for head in range(heads):
            kept = (torch.arange(heads) != head).repeat_interleave(projection.in_features // heads)
            with projection.register_forward_pre_hook(lambda _, x, kept=kept: x[0] * kept):
                after["head"].append(score(text))
    for mlp in modules("post_feedforward_layernorm" if "gemma" in name else ".mlp"):
        saved = []
        with mlp.register_forward_hook(lambda _, x, y, saved=saved: saved.append(y)):
            score(other)
        with mlp.register_forward_hook(lambda _, x, y, saved=saved: saved[0]):
            after["mlp"].append(score(text))
    return {by: [round(score(text) - one, 6) for one in own] for by, own in after.items()}


if __name__ == "__main__":
    with torch.inference_mode():
        found = {name: effects(name) for name in RECENT_MODELS}
    (TINY / "recent.json").write_text(json.dumps(found) + "\n")
