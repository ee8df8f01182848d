"""Remake what transformers gives for encoder_cases.py: encoders.json, and deberta-v2/more.npz.

python -m tests.reference.make_encoders
"""

import copy
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from tests.reference import encoder_cases as cases
from tests.reference import oracle
from tests.reference.make_answers import layout_of, write
from tests.reference.recipes import TEXT
from tests.reference.task_cases import TINY, assemble, predictions
from tests.reference.why_oracle import Why


class AlbertOracle(oracle.Oracle):
    """Each turn gets a copy of the shared layer, so that a hook changes one turn alone."""

    def __init__(self, folder, task):
        super().__init__(folder, task)
        groups = self.model.albert.encoder.albert_layer_groups
        groups.extend(copy.deepcopy(groups[0]) for _ in range(self.config.num_hidden_layers - 1))
        self.config.num_hidden_groups = len(groups)


class DebertaOracle(oracle.Oracle):
    def with_mask(self, site, extra):
        """Its mask is 1 where a key is visible."""

        def hide(module, arguments):
            states, mask, *others = arguments
            length = states.shape[1]
            return states, mask * (extra[:, :, :length, :length] == 0), *others

        module = self.model.get_submodule(site.replace("output.dense", "self"))
        return module.register_forward_pre_hook(hide)


class DiscriminatorOracle(oracle.Oracle):
    def __init__(self, folder, task):
        with mock.patch.dict(oracle.CLASSES, tokens=transformers.AutoModelForPreTraining):
            super().__init__(folder, task)
        self.config.id2label = {0: "original", 1: "replaced"}

    def logs(self, texts, reply=()):
        replaced = self.run(texts).logits[0].double().sigmoid()
        return torch.stack([1 - replaced, replaced], dim=1).log()


def oracle_for(case):
    if case.model == "ElectraForPreTraining":
        return DiscriminatorOracle
    kinds = {"albert": AlbertOracle, "deberta": DebertaOracle}
    return kinds.get(case.base.partition("-")[0], oracle.Oracle)


def make_answers(scratch):
    entries, oracles = {}, {}
    for name, case in cases.ENCODER_CASES.items():
        layout = entries[f"layout-{name}"] = layout_of(case, scratch / "saved" / name)
        oracles[name] = oracle_for(case)(assemble(case, layout, scratch / name), case.task)
        entries[name] = [oracles[name].predict(**keywords) for keywords in predictions(case)]
    for name, (case, options) in cases.ENCODER_QUESTIONS.items():
        entries[name] = Why(oracles[case], **options).found()
    write(cases.ENCODER_ANSWERS, entries)


def loaded(name, **settings):
    config = transformers.AutoConfig.from_pretrained(TINY / name, **settings)
    return transformers.AutoModel.from_pretrained(TINY / name, config=config).eval()


@torch.inference_mode()
def attention(model, text):
    tokenizer = Tokenizer.from_file(str(TINY / "deberta-v2/tokenizer.json"))
    tokenizer.no_truncation()
    ids = torch.tensor([tokenizer.encode(text).ids])
    return torch.cat(model(ids, output_attentions=True).attentions).numpy()


def terms(model):
    """Each part of the first layer's bias, as [heads, queries, keys]."""
    module, found = model.encoder.layer[0].attention.self, {}
    whole = module.disentangled_attention_bias

    def by_part(*arguments):
        for name, part in (("content_to_position", "c2p"), ("position_to_content", "p2c")):
            with mock.patch.object(module, "pos_att_type", [part]):
                found[name] = whole(*arguments).numpy()
        return whole(*arguments)

    with mock.patch.object(module, "disentangled_attention_bias", by_part):
        attention(model, TEXT)
    return found


def make_arrays():
    found = terms(loaded("deberta-v3"))
    found["long"] = attention(loaded("deberta-v2"), cases.LONG_TEXT)[1, 0, cases.LONG_ROWS]
    for variant, settings in cases.TERMS.items():
        found[variant] = attention(loaded(cases.base_of(variant), **settings), TEXT)[-1]
    np.savez_compressed(TINY / "deberta-v2/more.npz", **found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make_answers(Path(folder))
    make_arrays()
