"""Times sdpa's own `batch --json`, or one long text, with start-up left out. `race.py` runs it."""

import sys
import time
from pathlib import Path

from sdpa_cli.batch.run import Batch
from sdpa_cli.batch.workers import Recipe
from sdpa_cli.cores import available
from sdpa_cli.pipeline.maps import attention, attention_of_many
from sdpa_cli.pipeline.model import load
from sdpa_cli.pipeline.plan import plan
from sdpa_cli.reading.corpus import find_files
from sdpa_cli.render.formats import Needs
from sdpa_cli.settings import Feeding, Look, Reading, Selection

if __name__ == "__main__":
    name, file = sys.argv[1:]
    model, texts = load(name), Path(file).read_text().splitlines()
    wanted = plan(model, Feeding(truncate=True), Selection())
    attention_of_many(model, wanted, texts[:32], Needs())
    start = time.perf_counter()
    if len(texts) == 1:
        attention(model, wanted, texts[0], Needs())
    else:
        recipe = Recipe(model, wanted, Look(), ["json"])
        Batch(recipe, find_files([file]), Reading(), None, (0, 1), False).run(available(), False)
    print(time.perf_counter() - start, file=sys.stderr)
