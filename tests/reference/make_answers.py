"""Remake tests/tiny/tasks.json and answers.json: the tiny tasks, and what transformers answers.

python -m tests.reference.make_answers
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from tests.reference import task_cases as cases
from tests.reference.oracle import Oracle
from tests.reference.why_cases import QUESTIONS
from tests.reference.why_oracle import Why


def layout_of(case, scratch):
    """How the files that transformers saves for this class differ from those of the base."""
    kind = getattr(transformers, case.model)
    base = json.loads((cases.TINY / case.base / "config.json").read_text("utf-8"))
    settings = base | case.config
    model = kind(kind.config_class.from_dict(json.loads(json.dumps(settings))))
    if case.base == "flan-t5" and case.config == cases.UNTIED:  # a new T5 is always tied
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight + 1)
    model.save_pretrained(scratch)
    config = json.loads((scratch / "config.json").read_text("utf-8"))
    saved, body = load_file(scratch / "model.safetensors"), cases.body_of(case.base)
    prefix = cases.prefix_of(saved)
    left_out = {name for name in body if prefix + name not in saved}
    modules = {name.split(".")[0] for name in left_out}
    whole = {m for m in modules if all(n in left_out for n in body if n.startswith(m))}
    return {
        "config": {key: value for key, value in config.items() if base.get(key, ...) != value},
        "prefix": prefix,
        "left_out": sorted(whole | {n for n in left_out if n.split(".")[0] not in whole}),
        "extra": {
            name: list(tensor.shape)
            for name, tensor in sorted(saved.items())
            if not name.startswith(prefix) or name.removeprefix(prefix) not in body
        },
    }


def newer_files(oracle, scratch):
    """The settings of an embedder, as this release of sentence-transformers saves them."""
    oracle.embedder.save(str(scratch), create_model_card=False)
    paths = [scratch / "modules.json", *scratch.glob("*sentence*.json"), *scratch.glob("*/*.json")]
    return {
        path.relative_to(scratch).as_posix(): json.loads(path.read_text("utf-8")) for path in paths
    }


def write(path, entries):
    """An entry on each line, with six decimals."""
    entries = json.loads(json.dumps(entries), parse_float=lambda text: round(float(text), 6))
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def main(scratch):
    layouts, oracles, answers = {}, {}, {}
    for name, case in cases.CASES.items():
        layout = layouts[name] = layout_of(case, scratch / "saved" / name)
        oracle = oracles[name] = Oracle(cases.assemble(case, layout, scratch / name), case.task)
        answers[name] = [oracle.predict(**keywords) for keywords in cases.predictions(case)]
        if case.pooling:
            layout["newer"] = newer_files(oracle, scratch / "newer" / name)
    for name, (case, options) in QUESTIONS.items():
        answers[name] = Why(oracles[case], **options).found()
    write(cases.LAYOUTS, layouts)
    write(cases.ANSWERS, answers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
