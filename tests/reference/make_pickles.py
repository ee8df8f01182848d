"""Write tests/pickled/: tiny checkpoints' weights as torch.save stores them.

python -m tests.reference.make_pickles
"""

import json
import shutil
import sys
from collections import OrderedDict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file

from tests.reference.task_cases import CASES, _write_modules

TESTS = Path(__file__).parents[1]
PICKLED = TESTS / "pickled"
OLDER = {"_use_new_zipfile_serialization": False}


def state_of(base):
    state = OrderedDict()
    for file in sorted((TESTS / "tiny" / base).glob("*.safetensors")):
        state.update(load_file(file))
    state._metadata = OrderedDict({"": {"version": 1}, "encoder": {"version": 1}})
    return state


def save(state, case, name="pytorch_model.bin", **how):
    (PICKLED / case).mkdir(parents=True, exist_ok=True)
    torch.save(state, PICKLED / case / name, **how)


def save_shards(state, case):
    names = [f"pytorch_model-0000{n}-of-00002.bin" for n in (1, 2)]
    places = {key: names[n % 2] for n, key in enumerate(state)}
    for name in names:
        save({key: state[key] for key in state if places[key] == name}, case, name)
    index = json.dumps({"metadata": {}, "weight_map": places}, indent=1)
    (PICKLED / case / "pytorch_model.bin.index.json").write_text(index + "\n", "utf-8")


def as_views(state):
    """The same numbers as parameters: slices of one storage, transposed, or with gaps."""
    flat = torch.cat([torch.zeros(3), *(tensor.flatten() for tensor in state.values())])
    views, start = {}, 3
    for name, tensor in state.items():
        view = flat[start : start + tensor.numel()].view(tensor.shape)
        start += tensor.numel()
        if name.endswith("query.weight"):
            view = tensor.T.contiguous().T
        if ".key." in name:
            view = torch.stack([-tensor, tensor], dim=-1)[..., 1]
        views[name] = torch.nn.Parameter(view)
    views[name].note = "an attribute"
    return views


def oddities():
    grid = torch.arange(24.0).view(4, 6)
    return {
        "grid": grid,
        "tied": grid,
        "corner": grid[1:3, 2::2],
        "repeated": grid[0].expand(3, 6),
        "scalar": grid[3, 5],
        "empty": grid[4:],
        "half": grid.half().T,
        "brain": grid.bfloat16()[2],
        "double": grid.double(),
        "eighth": grid.to(torch.float8_e4m3fn),
        "ids": torch.arange(6).expand(1, -1),
        "step": 500,
    }


def main():
    shutil.rmtree(PICKLED, ignore_errors=True)
    bert = state_of("bert")
    bert["embeddings.position_ids"] = torch.arange(64).expand(1, -1)
    save(bert, "bert/zip")
    save(as_views(state_of("bert")), "bert/views", pickle_protocol=4)

    gpt2 = state_of("gpt2")
    gpt2["lm_head.weight"] = gpt2["transformer.wte.weight"]
    gpt2["transformer.h.0.attn.bias"] = torch.ones(1, 1, 7, 7, dtype=torch.bool).tril()
    gpt2["transformer.h.0.attn.masked_bias"] = torch.tensor(-1e4)
    save(gpt2, "gpt2/older", **OLDER)
    save(state_of("bert-classifier-f16"), "bert-classifier-f16/older", **OLDER)
    save_shards(state_of("llama-bf16"), "llama-bf16/sharded")

    save(oddities(), ".", "odd-zip.bin")
    save(oddities(), ".", "odd-older.bin", **OLDER)
    swapped = oddities()
    for name in ("grid", "half", "brain"):
        swapped[name].untyped_storage().byteswap(swapped[name].dtype)
    with mock.patch.object(sys, "byteorder", "big"):
        save(swapped, ".", "odd-big-endian.bin")
    check = torch.load(PICKLED / "odd-big-endian.bin")
    np.testing.assert_array_equal(check["brain"].float(), np.arange(12, 18))

    save({"weight": torch.ones(2, 2), "bias": torch.ones(1).expand(10**12)}, ".", "expanded.bin")
    save({"epoch": 3, "state_dict": {"weight": torch.ones(2, 2)}}, ".", "nested.bin")
    save(torch.nn.Linear(2, 2), ".", "module.bin")
    with TemporaryDirectory() as scratch:
        _write_modules(CASES["bert/embed-dense"], Path(scratch))
        save(load_file(Path(scratch) / "2_Dense/model.safetensors"), ".", "dense.bin")


if __name__ == "__main__":
    main()
