"""Tiny checkpoints for every task, and what is asked of them.

Each is put together from a checkpoint in tests/tiny/ and a few seeded tensors. tasks.json, there,
has what transformers would save differently: config keys, and the names and shapes of tensors.
"""

import json
import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file

from tests.reference.recipes import RECIPES

TINY = Path(__file__).parents[1] / "tiny"
LAYOUTS, ANSWERS = TINY / "tasks.json", TINY / "answers.json"

TEXT = "Thomas thought so, the dog slept"
OTHER = "Thomas thought so, dog the slept"  # as many tokens, with every tokenizer
PAIR = "the quick fox was in tomorrow"
SHORT = "so the dog slept in"
LONG = "The dog slept. He was in.\nSo he thought.\n\nThe fox saw Thomas."
LABELS = ["red", "green", "blue"]


class Case(NamedTuple):
    base: str
    model: str  # a class of transformers
    task: str
    config: dict
    pooling: dict | None = None
    dense: str | None = None  # the activation of a Dense module
    kept: int | None = None  # how many dimensions of an embedding count

    @property
    def segmented(self):
        return self.base.startswith(("bert", "electra", "albert", "deberta"))

    @property
    def mask(self):
        return "[MASK]" if RECIPES[self.base].tokenizer == "pieces" else "<mask>"


def labelled(count=3, **config):
    return {"id2label": dict(enumerate(LABELS[:count]))} | config


SEQUENCE, TOKEN, SPAN = (
    "ForSequenceClassification",
    "ForTokenClassification",
    "ForQuestionAnswering",
)
ENCODERS = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "roberta-bf16": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "mpnet": "MPNet",
    "modernbert": "ModernBert",
}
DECODERS = {
    "gpt2": "GPT2",
    "neox": "GPTNeoX",
    "llama-3": "Llama",
    "mistral": "Mistral",
    "qwen2-window": "Qwen2",
    "qwen3": "Qwen3",
    "gemma2": "Gemma2",
    "gemma3-text": "Gemma3Text",
}
TWO_STACKS = {"t5": "T5", "flan-t5": "T5", "bart": "Bart"}
WRITERS = {base: f"{family}ForCausalLM" for base, family in DECODERS.items()}
WRITERS |= {base: f"{family}ForConditionalGeneration" for base, family in TWO_STACKS.items()}
WRITERS |= {
    "gpt2": "GPT2LMHeadModel",
    "llama-bf16": "LlamaForCausalLM",
    "gemma3-text": "Gemma3ForCausalLM",
    "gemma3": "Gemma3ForConditionalGeneration",
}
UNTIED = {"tie_word_embeddings": False}


def _cases():
    multiple = labelled(problem_type="multi_label_classification")
    for base, family in (ENCODERS | DECODERS | TWO_STACKS).items():
        classifier = family + SEQUENCE
        yield "classes", Case(base, classifier, "classification", labelled())
        yield "multi", Case(base, classifier, "classification", multiple)
        yield "score", Case(base, classifier, "score", labelled(1))
        yield "regression", Case(base, classifier, "score", labelled(2, problem_type="regression"))
        if family not in ("Gemma3Text", "Bart"):
            yield "tokens", Case(base, family + TOKEN, "tokens", labelled())
        if not family.startswith("Gemma"):
            yield "question", Case(base, family + SPAN, "question", labelled(2))
    for base, family in ENCODERS.items():
        yield "mask", Case(base, f"{family}ForMaskedLM", "mask", {})
        yield "mask-untied", Case(base, f"{family}ForMaskedLM", "mask", UNTIED)
    for base, model in WRITERS.items():
        yield "next", Case(base, model, "next", UNTIED if base == "flan-t5" else {})
    yield "next-tied", Case("flan-t5", WRITERS["flan-t5"], "next", {})
    for base in ("gpt2", "gemma2"):
        yield "next-untied", Case(base, WRITERS[base], "next", UNTIED)
    yield "mask", Case("bart", WRITERS["bart"], "mask", {})
    yield "pretraining", Case("bert", "BertForPreTraining", "mask", {})
    yield "classes", Case("gemma3", f"Gemma3{SEQUENCE}", "classification", labelled())
    mean = labelled(classifier_pooling="mean", classifier_bias=True, classifier_activation="silu")
    yield "mean", Case("modernbert", f"ModernBert{SEQUENCE}", "classification", mean)

    def embedder(base, model, *modes, dense=None):
        pooling = {"pooling_mode_mean_tokens": False} | {f"pooling_mode_{m}": True for m in modes}
        return Case(base, model, "similarity", {}, pooling, dense)

    yield "embed-cls", embedder("bert", "BertModel", "cls_token")
    yield "embed-mean", embedder("mpnet", "MPNetModel", "mean_tokens")
    yield "embed-max", embedder("xlm-roberta", "XLMRobertaModel", "max_tokens")
    yield "embed-last", embedder("qwen3", "Qwen3Model", "lasttoken")
    yield "embed-weighted", embedder("gpt2", "GPT2Model", "weightedmean_tokens")
    yield "embed-dense", embedder("t5", "T5EncoderModel", "mean_tokens", dense="linear.Identity")
    every = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"
    yield "embed-several", embedder("modernbert", "ModernBertModel", *every.split())
    yield "embed-dense", embedder("bert", "BertModel", *every.split(), dense="activation.Tanh")
    yield "embed-cut", embedder("distilbert", "DistilBertModel", "mean_tokens")._replace(kept=5)


CASES = {f"{case.base}/{kind}": case for kind, case in _cases()}


def predictions(case):
    """The keywords of each `predict` that is put to a checkpoint."""
    if case.task == "similarity":
        return [{"text": TEXT, "like": PAIR}]
    if case.task == "mask":
        return [{"text": f"the {case.mask} slept, so he {case.mask}."}]
    if case.task == "question":
        return [{"text": SHORT, "pair": PAIR}]
    if case.task in ("next", "tokens"):
        return [{"text": TEXT}]
    if case.base in (*DECODERS, "gemma3"):  # a decoder's class is read before any padding
        return [{"text": TEXT}, {"text": f"{SHORT}<pad>"}, {"text": SHORT, "pair": PAIR}]
    return [{"text": TEXT}, {"text": SHORT, "pair": PAIR}]


def seeded(name, shape):
    """RandomState's stream is frozen, so these are the same with every NumPy."""
    values = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.4, shape)
    is_gain = "norm" in name.lower() and name.endswith("weight")
    return (1 + values / 2 if is_gain else values).astype(np.float32)


def body_of(base):
    """A tiny checkpoint's tensors as float32, less the prefix that its task gave their names."""
    content = (TINY / base / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header, tensors = json.loads(content[8:start]), {}
    header.pop("__metadata__", None)
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        raw = content[start + begin : start + end]
        if entry["dtype"] == "BF16":
            raw = (np.frombuffer(raw, "<u2").astype("<u4") << 16).tobytes()
        tensors[name] = np.frombuffer(raw, "<f4").reshape(entry["shape"])
    prefix = prefix_of(tensors)
    return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}


def prefix_of(names):
    known = "distilbert roberta mpnet bert electra albert deberta gpt_neox transformer model"
    return next((f"{p}." for p in known.split() if any(n.startswith(f"{p}.") for n in names)), "")


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def assemble(case, layout, folder):
    """Write the checkpoint. An embedder gets the older form of sentence-transformers' files."""
    source = TINY / case.base
    config = json.loads((source / "config.json").read_text("utf-8")) | layout["config"]
    write_json(folder / "config.json", config)
    if case.task == "next":
        shutil.copy(source / "generation_config.json", folder)
    tensors = {
        layout["prefix"] + name: tensor
        for name, tensor in body_of(case.base).items()
        if not name.startswith(tuple(layout["left_out"]))
    }
    tensors |= {name: seeded(name, shape) for name, shape in layout["extra"].items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    _write_tokenizer(case, folder)
    if case.pooling:
        _write_modules(case, folder)
    return folder


def _write_tokenizer(case, folder):
    tokenizer = json.loads((TINY / case.base / "tokenizer.json").read_text("utf-8"))
    inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if case.segmented else [])]
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
    settings["pad_token"] = "[PAD]" if case.mask == "[MASK]" else "<pad>"
    if case.task == "mask":
        settings["mask_token"] = case.mask
    if case.task == "mask" and case.mask == "<mask>":  # it takes the place of the last merge
        model = tokenizer["model"]
        number = model["vocab"][case.mask] = model["vocab"].pop("".join(model["merges"].pop()))
        own = {"id": number, "content": case.mask, "lstrip": True}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | own)
    if "t5" in case.base:  # as in the real one, each text of a pair is ended
        template = tokenizer["post_processor"]
        (first, second), end = template["pair"], template["single"][1]
        template["pair"] = [first, end, second, end]
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", settings)


def _write_modules(case, folder):
    steps = [("Transformer", ""), ("Pooling", "1_Pooling")]
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 16} | case.pooling)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 60, "do_lower_case": False})
    if case.kept:
        write_json(folder / "config_sentence_transformers.json", {"truncate_dim": case.kept})
    if case.dense:
        steps += [("Dense", "2_Dense"), ("Normalize", "3_Normalize")]
        width, has_bias = 16 * sum(case.pooling.values()), case.dense.endswith("Tanh")
        settings = {"in_features": width, "out_features": 8, "bias": has_bias}
        settings["activation_function"] = f"torch.nn.modules.{case.dense}"
        write_json(folder / "2_Dense/config.json", settings)
        tensors = {"linear.weight": seeded("dense", (8, width)) / 8}
        if has_bias:
            tensors["linear.bias"] = seeded("dense bias", (8,))
        save_file(tensors, folder / "2_Dense/model.safetensors")
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(steps)
    ]
    write_json(folder / "modules.json", modules)


def as_cross_encoder(folder):
    """Turn an embedder into a cross-encoder whose head is a dense module with one output."""
    modules = json.loads((folder / "modules.json").read_text("utf-8"))
    dense = {"idx": 2, "name": "2", "path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    write_json(folder / "modules.json", [*modules, dense])
    settings = {"in_features": 16, "out_features": 1, "bias": False, "module_output_name": "scores"}
    settings["activation_function"] = "torch.nn.modules.linear.Identity"
    write_json(folder / "2_Dense/config.json", settings)
    save_file({"linear.weight": seeded("dense", (1, 16))}, folder / "2_Dense/model.safetensors")
    write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder"})
    return folder
