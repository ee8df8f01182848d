"""A matrix as people type it or save it."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.printable import plural, quote
from sdpa_cli.reading import cells
from sdpa_cli.reading.lines import decode
from sdpa_cli.reading.saved import NPY, as_array, read_bytes
from sdpa_cli.records import Array, Mask

Announce = Callable[[str], None]

_BRACKETED = re.compile(r'[\w.]*\(\[|\[([\s\[\d."+−-]|true|false)', re.IGNORECASE)


@dataclass(frozen=True)
class NamedMatrix:
    numbers: Array
    labels: list[str] | None = None  # from a first column of words

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def columns(self) -> int:
        return int(self.numbers.shape[1])

    def __str__(self) -> str:
        return f"{self.rows} × {self.columns}"


def read_matrix(name: str, given: str, announce: Announce) -> NamedMatrix:
    matrix = _read(name, given, announce)
    _refuse_cells(
        name, matrix.numbers, ~np.isfinite(matrix.numbers), "Every cell must be a finite number."
    )
    return matrix


def read_mask(given: str, announce: Announce) -> Mask:
    """Ones and zeros; or the form that is added to the scores, of zeros and −inf."""
    numbers = _read("The mask", given, announce).numbers
    numbers = np.where(numbers <= -1e4, -np.inf, numbers)  # -1e9 and the like stand for −inf
    seen, hidden = (0, -np.inf) if np.isneginf(numbers).any() else (1, 0)
    if not numbers.any():
        announce("In a mask, 0 hides a key and 1 shows it, so this one hides everything.")
    advice = "Use 1 where a query may see a key and 0 where not (or else 0 and -inf)."
    _refuse_cells("The mask", numbers, ~np.isin(numbers, (seen, hidden)), advice)
    return np.equal(numbers, seen)


def _refuse_cells(name: str, numbers: Array, wrong: Mask, advice: str) -> None:
    for row, column in np.argwhere(wrong)[:1]:
        value = str(numbers[row, column]).replace("nan", "NaN")
        raise InputError(f"{name} has {value} in row {row + 1}, column {column + 1}. {advice}")


def _read(name: str, given: str, announce: Announce) -> NamedMatrix:
    is_file = (
        given == STANDARD or os.path.exists(given) or bool(re.search(r"\.[a-z]{3,4}$", given, re.I))
    )
    if not is_file:
        return _parse(name, cells.typed(given), False, announce)
    content, name = read_bytes(given), f"{name} ({given})"
    if content.startswith(NPY):
        array = as_array(given, content)
        if not array.size or any(length > 1 for length in array.shape[:-2]):
            raise InputError(
                f"{name} has the shape {list(array.shape)}. Save one matrix, of two axes."
            )
        return NamedMatrix(np.atleast_2d(array).reshape(np.atleast_2d(array).shape[-2:]))
    text, suffix = (
        cells.without_remarks(decode(given, content, announce)),
        Path(given).suffix.lower(),
    )
    if text.startswith("{"):
        text = _member(name, text)
    if _BRACKETED.match(text) or ("\n" not in text and suffix not in (".csv", ".tsv")):
        return _parse(name, cells.typed(text), False, announce)
    return _parse(name, cells.saved(text), True, announce)


def _member(name: str, text: str) -> str:
    """From a JSON object: the key named like the matrix, or its only key."""
    try:
        members = {key.lower(): value for key, value in json.loads(text).items()}
    except ValueError as problem:
        raise InputError(f"{name} isn't valid JSON ({problem}).") from problem
    key = name.removeprefix("The ").split()[0].lower()
    if key not in members and len(members) != 1:
        raise InputError(
            f"{name} has no key {quote(key)}. It has {', '.join(map(quote, members))}."
        )
    return json.dumps(members.get(key, next(iter(members.values()))))


def _parse(
    name: str, rows: cells.CellRows, may_have_names: bool, announce: Announce
) -> NamedMatrix:
    labels = None
    if may_have_names:
        rows, labels = cells.without_names(name, rows, announce)
    if not rows:
        raise InputError(f"{name} has no numbers. {cells.EXAMPLE}")
    numbers = [[cells.number(cell) for cell in row] for row in rows]
    for index, (row, values) in enumerate(zip(rows, numbers, strict=True), 1):
        if None in values:
            column = values.index(None)
            found = quote(row[column]) if row[column] else "an empty cell"
            raise InputError(
                f"{name} has {found} in row {index}, column {column + 1}, which isn't a number. "
                f"{cells.EXAMPLE}"
            )
        if len(row) != len(rows[0]):
            raise InputError(
                f"{name} is ragged: row 1 has {plural(len(rows[0]), 'number')} and row {index} has "
                f"{len(row)}. Give every row the same length."
            )
    if commas := [cell for row in rows for cell in row if "," in cell]:
        if any("." in cell for row in rows for cell in row) or all(
            re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", c) for c in commas
        ):
            raise InputError(
                f"In {name}, the comma in {quote(commas[0])} may mark decimals or thousands. "
                "Write it with a point, or with none."
            )
        announce(f"In {name}, commas are read as decimal points, as in {commas[0]}.")
    return NamedMatrix(np.array(numbers, float), labels)
