"""Time the second of two calls to `why`, and print its largest effect. `race.py` runs it."""

import json
import sys
import time

import numpy as np

import sdpa_cli

model, options = sdpa_cli.load(sys.argv[1]), json.loads(sys.argv[2])
method = model.predict if options.pop("predict", False) else model.why
for _ in range(2):
    start = time.perf_counter()
    result = method(**options)
numbers = result.estimates if options.get("method") == "integrated" else np.asarray(result)
print(np.nanmax(abs(numbers)), time.perf_counter() - start, file=sys.stderr)
