"""Remake tests/tiny/decoders.npz and decoders.json, and embeddinggemma if it is missing.

python -m tests.reference.make_decoders
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.reference import decoder_cases as cases
from tests.reference.make_answers import write
from tests.reference.make_tiny import make_checkpoint
from tests.reference.oracle import Oracle
from tests.reference.recipes import GENERATED, TEXT
from tests.reference.why_oracle import Why
from tests.support import TINY


def make_embedder(folder):
    """With the modules of google/embeddinggemma-300m."""
    make_checkpoint(folder.name, cases.EMBEDDER_RECIPE)
    (folder / "tokenizer_config.json").write_text(json.dumps(cases.TOKENIZER))
    plain = {"bias": False, "activation_function": torch.nn.Identity()}
    steps = [
        modules.Transformer(str(folder)),
        modules.Pooling(16, "mean"),
        modules.Dense(16, 32, **plain),
        modules.Dense(32, 16, **plain),
        modules.Normalize(),
    ]
    tokenizer = (folder / "tokenizer.json").read_bytes()
    embedder = SentenceTransformer(modules=steps, prompts=cases.PROMPTS, device="cpu")
    embedder.save(str(folder), create_model_card=False)
    (folder / "tokenizer.json").write_bytes(tokenizer)  # on one line


def forget_lengths(model):
    """transformers keeps the speeds of the longest text so far. This makes each run a first."""

    def renew(body, given):
        body.rotary_emb = type(body.rotary_emb)(body.config)

    model.base_model.register_forward_pre_hook(renew)


def attention(oracle, text):
    return oracle.weights(oracle.run([text]), "self").float().numpy()


def main(scratch):
    maps, answers = {}, {}
    for name in cases.SETTINGS:
        oracle = Oracle(cases.folder_for(name, scratch / name), "next")
        forget_lengths(oracle.model)
        for length, text in cases.TEXTS.items():
            maps[f"{name} {length}"] = attention(oracle, text)[-1, 1, -4:]
        if name in cases.ASKED:
            ids = oracle.tokenizer(TEXT)["input_ids"]
            for _ in range(2 * GENERATED):
                ids.append(int(oracle.model(torch.tensor([ids])).logits[0, -1].argmax()))
            answers[f"{name} ids"] = ids
            for question, options in cases.QUESTIONS.items():
                answers[f"{name} {question}"] = Why(oracle, **options).found()

    folder = TINY / cases.EMBEDDER
    if not folder.exists():
        make_embedder(folder)
    oracle = Oracle(folder, "similarity")
    maps[cases.EMBEDDER] = attention(oracle, TEXT)
    for by in ("word", "head"):
        answers[f"embedder {by}"] = Why(oracle, TEXT, like=cases.LIKE, by=by, read="all").found()
    query, document = (
        oracle.embedder.encode_query(TEXT),
        oracle.embedder.encode_document(cases.LIKE),
    )
    answers["embedder prompted"] = float(query @ document)
    np.savez_compressed(cases.ATTENTIONS, **maps)
    write(cases.ANSWERS, answers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place, torch.no_grad():
        main(Path(place))
