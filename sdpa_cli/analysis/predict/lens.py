"""`predict --each layer`: the logit lens (nostalgebraist 2020).

Each layer's output goes through the model's final norm and its task head, as if it were the last.
"""

import math

import numpy as np

from sdpa_cli.analysis.predict.task import Target, Task, no_shift
from sdpa_cli.engine.run import run_batch
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import display_answer, percent
from sdpa_cli.models.batch import Cache, HookPoint, InputSequence, PackedBatch, save_to
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record, round_probability

DEFAULT_TOP, SHOWN = 5, 3  # answers of each layer: in the record, and on the screen

NOTE = (
    "The logit lens reads each layer's output with the model's own last steps. They were trained "
    "for the last layer, so an early layer may hold more than they show."
)


def logit_lens(task: Task, target: Target, top: int | None) -> list[Record]:
    """For each layer: its best answers, and the probability and the rank of the target's."""
    if not (choice := target.choice):
        raise InputError(
            f"--each layer ranks labels or tokens, and the task {task.name} has neither. "
            "Leave it out, or try -m gpt2 or -m sst2."
        )
    model, inputs = task.model, target.metric.model_input(task.prompt, no_shift)
    stack = "decoder" if inputs.decoder_ids else model.sizes.first_stack
    points = [HookPoint("resid_post", n, stack) for n in range(model.sizes.grid(stack)[0])]
    cache: Cache = {}
    run_batch(model, [inputs._replace(hooks={point: save_to(cache, point) for point in points})])

    layers, batch = [], PackedBatch([InputSequence([0])], stack, {})
    for point in points:  # the last layer holds only the rows that are read
        x = cache[point] if point is points[-1] else cache[point][list(inputs.read)]
        logs = choice.log_probabilities(model.network.final_norm(model.weights, batch, x))
        rows = [
            {"answer": choice.name(n), "probability": round_probability(math.exp(logs[n]))}
            for n in np.argsort(-logs, kind="stable")[: top or DEFAULT_TOP].tolist()
        ]
        own = logs[choice.answer]
        layer = {"layer": point.layer, "rows": rows, "rank": 1 + int((logs > own).sum())}
        layers.append(layer | {"probability": round_probability(math.exp(own))})
    return layers


def lens_blocks(layers: list[Record], answer: str, top: int | None) -> list[b.Block]:
    """The answer's rank and probability as curves, and a table with each layer's best answers."""
    names, name = [f"{layer['layer']:d}" for layer in layers], f'"{display_answer(answer)}"'
    ranks = [int(layer["rank"]) for layer in layers]
    probabilities = [float(layer["probability"]) for layer in layers]
    decades = max(math.ceil(math.log10(max(ranks))), 1)
    ticks = {1 - n / decades: f"{10**n:,}" for n in range(decades + 1)}
    highest = min(math.ceil(max(probabilities) * 10 + 1e-9) / 10, 1)
    series = [
        b.Series(f"rank of {name}", [1 - math.log10(rank) / decades for rank in ranks], ticks),
        b.Series(
            f"probability of {name}",
            [probability / highest for probability in probabilities],
            {share: f"{share * highest:.0%}" for share in (0, 0.5, 1)},
        ),
    ]
    best = [
        " · ".join(display_answer(row["answer"], 12) for row in layer["rows"][: top or SHOWN])
        for layer in layers
    ]
    columns: list[b.Column] = [
        b.TextColumn("layer", names),
        b.TextColumn("best answers", best, "<", "strong"),
        b.TextColumn("rank", [f"{rank:,}" for rank in ranks]),
        b.BarColumn(name, list(map(percent, probabilities)), probabilities, b.Extent(highest)),
    ]
    settled = max((n + 1 for n, rank in enumerate(ranks) if rank > 1), default=0)
    finding = f"{name} ends at rank {ranks[-1]:,}. Its best is {min(ranks):,}."
    if settled < len(ranks):
        finding = f"{name} is the best answer from layer {names[settled]} on."
    return [b.LineCharts("after layer", names, series), b.Table(columns), b.Paragraph(finding)]
