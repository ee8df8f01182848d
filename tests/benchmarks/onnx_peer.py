"""The fastest peer: ONNX Runtime on what `onnx_export.py` made. `race.py` runs it."""

import json
import os
import sys

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

task, folder, given = sys.argv[1:]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.intra_op_num_threads = len(os.sched_getaffinity(0))
if task == "show":  # repacking the weights pays only over many texts
    options.add_session_config_entry("session.disable_prepacking", "1")
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)


def attention(texts):
    """Each text's tokens and its mean over layers and heads, in length-sorted batches of 32."""
    encoded = tokenizer.encode_batch(texts)
    order = sorted(range(len(texts)), key=lambda index: len(encoded[index]))
    results = [None] * len(texts)
    for start in range(0, len(order), 32):
        members = order[start : start + 32]
        ids, mask = np.zeros((2, len(members), len(encoded[members[-1]])), np.int64)
        for row, index in enumerate(members):
            ids[row, : len(encoded[index])] = encoded[index].ids
            mask[row, : len(encoded[index])] = 1
        (means,) = session.run(None, {"ids": ids, "mask": mask})
        for index, mean in zip(members, means, strict=True):
            length = len(encoded[index])
            results[index] = encoded[index].tokens, mean[:length, :length]
    return results


if task == "show":
    ((tokens, mean),) = attention([given])
    print(tokens, mean.round(3), sep="\n")
else:
    with open(given) as file:
        for tokens, mean in attention(file.read().splitlines()):
            print(json.dumps({"tokens": tokens, "weights": mean.astype(float).round(6).tolist()}))
