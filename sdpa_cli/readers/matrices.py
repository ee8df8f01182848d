"""A matrix as people type it or save it."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.formatting import plural, quote
from sdpa_cli.readers import cells
from sdpa_cli.readers.lines import LONGEST_ROW, decode
from sdpa_cli.readers.saved import LARGEST_ARRAYS, NPY, as_array
from sdpa_cli.readers.streams import display_name, read_all, suffix_of
from sdpa_cli.types import Array, Mask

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


def read_grid(
    name: str, content: bytes, announce: Announce
) -> tuple[NamedMatrix, list[str] | None]:
    """A table of numbers to draw, and the names above its columns if it has any."""
    text = cells.without_remarks(decode(name, content, announce))
    if text.startswith(("model,file,", "layer,head,", "layers,heads,")):
        raise InputError(f"{name} is sdpa's own CSV, which is for spreadsheets. Save JSON or NPZ.")
    headings: cells.CellRows = []
    rows, labels = cells.saved(name, text, announce, headings)
    advice = "Save numbers alone, or with words as the names of the rows and columns."
    matrix = _parse(name, rows, labels, announce, advice)
    is_labelled_last = matrix.labels and text.rstrip('",; \t').endswith(matrix.labels[-1])
    header = None
    for heading in headings:
        names = heading
        if len(heading) == matrix.columns + bool(matrix.labels):
            names = heading[: matrix.columns] if is_labelled_last else heading[-matrix.columns :]
        if header is None and len(names) == matrix.columns and all(names):
            header = names
        else:
            announce(f"In {name}, {quote(' '.join(heading).strip())} is passed over as a heading.")
    return matrix, header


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
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        value = str(numbers[row, column]).replace("nan", "NaN")
        raise InputError(f"{name} has {value} in row {row + 1}, column {column + 1}. {advice}")


def _read(name: str, given: str, announce: Announce) -> NamedMatrix:
    looks_like_path = re.search(r"\.([a-z]{3,4}|gz)$", given, re.IGNORECASE)
    if not (given == STANDARD or os.path.exists(given) or looks_like_path):
        return _parse(name, cells.typed(given), None, announce)
    content = read_all(given, _limit_for, "Save a matrix that large as .npy, with numpy.save.")
    name = f"{name} ({given})"
    if content.startswith(NPY):
        return _from_array(name, as_array(given, content))
    text = cells.without_remarks(decode(display_name(given), content, announce))
    if text.startswith("{"):
        text = _member(name, text)
    is_table = "\n" in text or suffix_of(given) in (".csv", ".tsv")
    if _BRACKETED.match(text) or not is_table:
        return _parse(name, cells.typed(text), None, announce)
    rows, labels = cells.saved(name, text, announce)
    return _parse(name, rows, labels, announce)


def _limit_for(head: bytes) -> int:
    return LARGEST_ARRAYS if head.startswith(NPY) else LONGEST_ROW


def _from_array(name: str, array: Array) -> NamedMatrix:
    if not array.size or any(length > 1 for length in array.shape[:-2]):
        raise InputError(f"{name} has the shape {list(array.shape)}. Save one matrix, of two axes.")
    array = np.atleast_2d(array)
    return NamedMatrix(array.reshape(array.shape[-2:]))


def _member(name: str, text: str) -> str:
    """From a JSON object: the key named like the matrix, or its only key."""
    try:
        members = {key.lower(): value for key, value in json.loads(text).items()}
    except ValueError as problem:
        raise InputError(f"{name} isn't valid JSON ({problem}).") from problem
    except RecursionError as problem:
        raise InputError(f"{name} is nested too deeply: a matrix has two axes.") from problem
    key = name.removeprefix("The ").split()[0].lower()
    if key not in members and len(members) != 1:
        raise InputError(
            f"{name} has no key {quote(key)}. It has {', '.join(map(quote, members))}."
        )
    return json.dumps(members.get(key, next(iter(members.values()))))


def _parse(
    name: str,
    rows: cells.CellRows,
    labels: list[str] | None,
    announce: Announce,
    advice: str = cells.EXAMPLE,
) -> NamedMatrix:
    if not rows:
        raise InputError(f"{name} has no numbers. {advice}")
    numbers = [[cells.number(cell) for cell in row] for row in rows]
    for index, (row, values) in enumerate(zip(rows, numbers, strict=True), 1):
        if None in values:
            column = values.index(None)
            found = quote(row[column]) if row[column] else "an empty cell"
            raise InputError(
                f"{name} has {found} in row {index}, column {column + 1}, which isn't a number. "
                f"{advice}"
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
