"""Store how likely transformers finds an answer, with each word of a text left out in turn.

python -m tests.reference.make_translations
"""

import json

import torch
import transformers

from tests.reference import peer
from tests.support import TINY

WORDS, ANSWER = ["the", "fox", "slept"], "Der Fuchs"


@torch.inference_mode()
def answers(folder):
    model = peer.load(folder, generative=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    answer = tokenizer(text_target=ANSWER, add_special_tokens=False)["input_ids"]

    def logs(words):
        given = tokenizer(" ".join(words), return_tensors="pt")
        return model(**given, labels=torch.tensor([answer])).logits[0].double().log_softmax(-1)

    def log_odds(words):
        joint = logs(words)[range(len(answer)), answer].sum()
        return float(joint - torch.log1p(-joint.exp()))

    whole = log_odds(WORDS)
    return {
        "text": " ".join(WORDS),
        "answer": ANSWER,
        "likeliest": logs(WORDS)[0].exp().topk(3).values.tolist(),
        "score": whole,
        "effects": {gone: whole - log_odds([w for w in WORDS if w != gone]) for gone in WORDS},
    }


if __name__ == "__main__":
    for name in ("mt5", "marian"):
        (TINY / name / "answers.json").write_text(json.dumps(answers(TINY / name)) + "\n")
