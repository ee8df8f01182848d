"""The peer: what a skilled user writes with transformers on CPU torch. `race.py` runs it."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

task, name, given = sys.argv[1:4]
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModel.from_pretrained(name, attn_implementation="eager", dtype=torch.float32).eval()


@torch.inference_mode()
def attention(texts):
    """Each text's ids and its mean over layers and heads, in length-sorted batches of 32."""
    ids = tokenizer(texts, truncation=True, max_length=512)["input_ids"]
    order = sorted(range(len(texts)), key=lambda index: len(ids[index]))
    results = [None] * len(texts)
    for start in range(0, len(order), 32):
        members = order[start : start + 32]
        rows = [torch.tensor(ids[index]) for index in members]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        mask = torch.arange(padded.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
        layers = model(padded, attention_mask=mask, output_attentions=True).attentions
        means = sum(layer.mean(dim=1) for layer in layers) / len(layers)
        for index, row, mean in zip(members, rows, means, strict=True):
            results[index] = ids[index], mean[: len(row), : len(row)].numpy()
    return results


def draw(text, ids, mean, path, size):
    """A usual pyplot heatmap of the same words, special column, numbers and colour bar."""
    import numpy as np
    from matplotlib import pyplot

    pieces = tokenizer.convert_ids_to_tokens(ids)[1:-1]
    starts = [index for index, piece in enumerate(pieces) if not piece.startswith("##")]
    words = " ".join(pieces).replace(" ##", "").split()
    rows = np.add.reduceat(mean[1:-1], starts) / np.diff([*starts, len(pieces)])[:, None]
    cells = np.column_stack(
        [np.add.reduceat(rows[:, 1:-1], starts, axis=1), rows[:, 0] + rows[:, -1]]
    )

    figure, axes = pyplot.subplots(figsize=[pixels / 144 for pixels in size], dpi=144)
    figure.colorbar(
        axes.imshow(cells, cmap="GnBu", vmin=0, vmax=cells[:, :-1].max()), label="weight"
    )
    axes.set_xticks(range(len(words) + 1), [*words, "[special]"], rotation=45, ha="right")
    axes.set_yticks(range(len(words)), words)
    axes.set(title=text, xlabel="attends to (key)", ylabel="query")
    if len(words) < 32:
        for (row, column), weight in np.ndenumerate(cells):
            axes.text(column, row, f"{weight:.2f}"[1:], ha="center", va="center", size=7)
    figure.tight_layout()
    figure.savefig(path)
    pyplot.close(figure)


if task == "show":
    ((ids, mean),) = attention([given])
    print(tokenizer.convert_ids_to_tokens(ids), mean.round(3), sep="\n")
else:
    texts = Path(given).read_text("utf-8").splitlines()
    if task == "pictures":
        folder, sizes = Path(sys.argv[4]), Path(sys.argv[5]).read_text("utf-8").splitlines()
        jobs = [
            (text, *result, folder / f"{number}.png", [int(n) for n in sizes[number].split()])
            for number, (text, result) in enumerate(zip(texts, attention(texts), strict=True))
        ]
        with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
            pool.starmap(draw, jobs, chunksize=4)
    else:
        attention(texts[:32])  # start-up is left out, and that includes the first pass
        start = time.perf_counter()
        attention(texts)
        print(time.perf_counter() - start, file=sys.stderr)
