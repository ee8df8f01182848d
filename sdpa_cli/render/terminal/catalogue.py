"""The pages of `sdpa models`."""

from typing import Any

from rich.segment import Segment

from sdpa_cli.printable import file_size, printable
from sdpa_cli.render.terminal.columns import Cell, columns
from sdpa_cli.render.terminal.screen import BOLD, DIM, Line, Screen


def listing(catalogue: dict[str, Any], screen: Screen) -> list[Line]:
    rows: list[list[Cell]] = []
    others: list[list[Cell]] = []
    for model in catalogue["models"]:
        shape = f"{model['layers']} × {model['heads']}" if "layers" in model else ""
        size = file_size(model["bytes"]) if "bytes" in model else "built in" if shape else "no"
        name = (
            "untrained: only the arithmetic"
            if model["type" if shape else "model"] == "untrained"
            else model["model"]
        )
        if model["alias"]:
            rows.append([Segment(model["alias"], BOLD), name, shape, size])
        else:
            others.append([printable(name), shape, size])
    lines = columns(("-m", "model", "layers × heads", "on disk"), rows, "<<>>")
    if others:
        lines += [[], *columns(("also in the cache", "", ""), others, "<>>")]
    advice = (
        f"The default is {catalogue['default']}. -m also takes a folder or any Hub id of these "
        f"types: {', '.join(catalogue['types'])}."
    )
    return [
        *lines,
        [],
        *screen.prose(advice),
        *screen.prose(f"Cache: {printable(catalogue['cache'])}", DIM),
    ]


def facts(model: dict[str, Any], screen: Screen) -> list[Line]:
    shown = {name.replace("_", " "): value for name, value in model.items() if value is not None}
    size = shown.pop("bytes", None)
    shown["on disk"] = file_size(size) if size else "built in" if model["on_disk"] else "no"
    rows: list[list[Cell]] = [
        [Segment(name, DIM), printable(str(value))] for name, value in shown.items()
    ]
    return columns((), rows, "<<")
