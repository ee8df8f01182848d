"""The maps of a list of texts, on all cores."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sdpa_cli.analysis.show.live import attention_of_many
from sdpa_cli.analysis.show.shown import Attention
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.threads import ThreadPool
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.types import OutputNeeds

SHARE = 8_000  # characters: a few packs, so that Ctrl-C is soon obeyed


def attention_of_list(
    model: LoadedModel, plan: Plan, texts: Sequence[str], needs: OutputNeeds
) -> list[Attention]:
    """Threads and not processes, which would have to copy every array back."""
    answers: dict[int, Attention] = {}
    quiet = replace(model, listener=Listener())  # no bar for each text
    size = sum(map(len, texts))
    with ThreadPool() as pool, model.progress("Attending", len(texts), "texts", size > 1e5) as show:

        def work(share: list[int]) -> None:
            pool.check()
            found = attention_of_many(quiet, plan, [(texts[n], None) for n in share], needs)
            for place, answer in zip(share, found, strict=True):
                if isinstance(answer, InputError):
                    raise InputError(f"texts[{place}]: {answer}")
                answers[place] = answer

        count = pool.size * math.ceil(size / SHARE / pool.size) or 1
        pool.map(work, _shares(texts, size / count), lambda: show(len(answers)))
    return [answers[place] for place in range(len(texts))]


def _shares(texts: Sequence[str], characters: float) -> list[list[int]]:
    """Texts of like length go together, since equals share one call of the formula."""
    shares: list[list[int]] = []
    room = 0.0
    for place in sorted(range(len(texts)), key=lambda place: -len(texts[place])):
        if room <= 0:
            shares.append([])
            room = characters
        shares[-1].append(place)
        room -= len(texts[place])
    return shares
