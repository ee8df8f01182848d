"""Write tests/tiny/knockout.json: `why --knockout`, by attention masks in transformers.

python -m tests.reference.make_knockout
"""

import json

import torch
import transformers
from tokenizers import Tokenizer

from tests.reference.task_cases import TINY
from tests.reference.why_cases import KNOCKOUT_MODELS, KNOCKOUT_REPLY, knockout_prompt


def reply_score(model, ids, reply_length, hidden):
    """The reply's log-odds, in a whole new run with a mask added in every layer."""
    blocked = torch.zeros(len(ids), len(ids))
    blocked[len(ids) - reply_length - 1 :, hidden] = -torch.inf
    blocked.fill_diagonal_(0)

    def add_mask(module, arguments, keywords):
        return arguments, keywords | {"attention_mask": keywords["attention_mask"] + blocked}

    layers = [module for name, module in model.named_modules() if name.endswith("self_attn")]
    hooks = [layer.register_forward_pre_hook(add_mask, with_kwargs=True) for layer in layers]
    logs = model(torch.tensor([ids])).logits[0, -reply_length - 1 : -1].double().log_softmax(-1)
    for hook in hooks:
        hook.remove()
    log_p = logs[range(reply_length), ids[-reply_length:]].sum()
    return float(log_p - torch.log(-torch.expm1(log_p)))


def effects(name, repeats):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        TINY / name, attn_implementation="eager", dtype=torch.float32
    )
    tokenizer = Tokenizer.from_file(str(TINY / name / "tokenizer.json"))
    text, phrases = knockout_prompt(repeats)
    encoded = tokenizer.encode(text + KNOCKOUT_REPLY)
    ids, ends = encoded.ids, [end for _, end in encoded.offsets]
    reply_length = sum(end > len(text) for end in ends)
    hidden = [
        [n for n, end in enumerate(ends) if 0 < end - text.index(phrase) <= len(phrase)]
        for phrase in phrases
    ]
    clean, *after = (reply_score(model, ids, reply_length, own) for own in [[], *hidden])
    return {"tokens": len(ids), "score": clean, "effects": [clean - one for one in after]}


if __name__ == "__main__":
    with torch.inference_mode():
        found = {f"{name}/{repeats}": effects(name, repeats) for name, repeats in KNOCKOUT_MODELS}
    (TINY / "knockout.json").write_text(json.dumps(found, indent=1) + "\n")
