"""Times sdpa's own `batch --json`, or one long text, with start-up left out. `race.py` runs it."""

import sys
import time
from pathlib import Path

import sdpa_cli
from sdpa_cli.api.bulk import Request, prepare
from sdpa_cli.batch.to_stream import StreamBatch
from sdpa_cli.cores import available
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.paths import find_files
from sdpa_cli.types import Source

if __name__ == "__main__":
    name, file = sys.argv[1:]
    model, texts = sdpa_cli.load(name), Path(file).read_text("utf-8").splitlines()
    bulk = prepare(model, "show", ["json"], {"truncate": True})
    bulk.answers([Request(text, Source(file, 1)) for text in texts[:32]])
    start = time.perf_counter()
    if len(texts) == 1:
        model.attention(texts[0], truncate=True)
    else:
        StreamBatch(bulk, find_files([file]), ReadOptions()).run(available(), False)
    print(time.perf_counter() - start, file=sys.stderr)
