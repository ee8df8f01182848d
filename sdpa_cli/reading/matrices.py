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
from sdpa_cli.reading.lines import decode
from sdpa_cli.reading.saved import NPY, as_array, read_bytes
from sdpa_cli.reading.tables import cells_of
from sdpa_cli.records import Array, Mask

Announce = Callable[[str], None]
Cells = list[list[str]]

_EXAMPLE = 'Type it like "1 0; 0 1", or name a .csv, .txt, .json or .npy file.'


@dataclass(frozen=True)
class Matrix:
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


def read_matrix(name: str, given: str, announce: Announce) -> Matrix:
    matrix = _read(name, given, announce)
    _refuse_cells(
        name, matrix.numbers, ~np.isfinite(matrix.numbers), "Every cell must be a finite number."
    )
    return matrix


def read_mask(given: str, announce: Announce) -> Mask:
    """Ones and zeros; or the form that is added to the scores, of zeros and −inf."""
    numbers = _read("The mask", given, announce).numbers
    seen, hidden = (0, -np.inf) if np.isneginf(numbers).any() else (1, 0)
    advice = "Use 1 where a query may see a key and 0 where not (or else 0 and -inf)."
    _refuse_cells("The mask", numbers, ~np.isin(numbers, (seen, hidden)), advice)
    return np.equal(numbers, seen)


def _refuse_cells(name: str, numbers: Array, wrong: Mask, advice: str) -> None:
    for row, column in np.argwhere(wrong)[:1]:
        value = str(numbers[row, column]).replace("nan", "NaN")
        raise InputError(f"{name} has {value} in row {row + 1}, column {column + 1}. {advice}")


def _read(name: str, given: str, announce: Announce) -> Matrix:
    is_file = (
        given == STANDARD or os.path.exists(given) or bool(re.search(r"\.[a-z]{3,4}$", given, re.I))
    )
    if not is_file:
        return _parse(name, _typed(given), False, announce)
    content, name = read_bytes(given), f"{name} ({given})"
    if content.startswith(NPY):
        array = as_array(given, content)
        if not array.size or any(length > 1 for length in array.shape[:-2]):
            raise InputError(
                f"{name} has the shape {list(array.shape)}. Save one matrix, of two axes."
            )
        return Matrix(np.atleast_2d(array).reshape(np.atleast_2d(array).shape[-2:]))
    text, suffix = decode(given, content, announce).strip("\n "), Path(given).suffix.lower()
    if text.startswith("{"):
        text = _member(name, text)
    if re.match(
        r"((np|numpy|torch)\.)?(array|tensor)\(|\[[\s\[\d.+−-]|\[(true|false)", text, re.I
    ) or ("\n" not in text and suffix not in (".csv", ".tsv")):
        return _parse(name, _typed(text), False, announce)
    return _parse(name, _saved(text), True, announce)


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


def _typed(text: str) -> Cells:
    text = re.sub(r"^[\w.]*\((.*\]).*\)$", r"\1", text.strip(), flags=re.DOTALL)  # np.array(…)
    if re.match(r"\[\s*\[\s*\[", text):
        raise InputError(f"A matrix has two axes, and {quote(text)} has more. {_EXAMPLE}")
    nested = re.fullmatch(r"\[?\s*\[(.*)\][\s,]*\]?", text, re.DOTALL)
    if nested and re.search(r"\[\s*\[|\][\s,;]*\[", text):
        rows = re.split(r"\][\s,;]*\[", nested[1].rstrip("], \n"))
    else:
        rows = (
            [text[1:-1]]
            if re.fullmatch(r"\[[^;]*,\s*\n[^;]*\]", text)
            else re.split(r"[;\n]", text.strip("[]"))
        )
    return [_split(row) for row in rows if row.strip()]


def _split(row: str) -> list[str]:
    """At commas and spaces. But where both occur, as in 0,5 1,5, the commas are decimal ones."""
    row = row.strip().removesuffix(",")
    has_decimal_commas = re.search(r"\d,\d", row) and re.search(r"\d\s+[-−+\d]", row)
    return row.split() if has_decimal_commas else re.split(r"\s*,\s*|\s+", row.strip())


def _saved(text: str) -> Cells:
    lines = [
        line
        for line in text.split("\n")
        if line.strip(",; \t") and not line.startswith(("#", "sep="))
    ]
    last = lines[-1].strip() if lines else ""
    for delimiter in ";\t,":
        inner = last.strip(delimiter + " ")
        spaced = (
            delimiter == ","
            and '"' not in last
            and len(_split(inner)) != inner.count(",") + 1
            and _number(inner.split()[0].split(",")[0]) is not None
        )
        if delimiter in inner and not spaced:
            rows = [cells_of(line, delimiter) for line in lines]
            break
    else:
        rows = [[cell.strip('"') for cell in _split(line.strip(" ;\t"))] for line in lines]
    # Spreadsheets pad a sheet with empty columns.
    width = max(map(len, rows), default=0)
    used = [
        place
        for place in range(width)
        if any(row[place : place + 1] not in ([], [""]) for row in rows)
    ]
    return [row[used[0] : used[-1] + 1] for row in rows] if used else []


def _number(cell: str) -> float | None:
    cell = cell.strip().replace("−", "-").replace("∞", "inf").lower()
    top, slash, bottom = (
        {"true": "1", "false": "0"}.get(cell, cell).replace(",", ".").partition("/")
    )
    try:
        return float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return None


def _parse(name: str, rows: Cells, may_have_names: bool, announce: Announce) -> Matrix:
    labels = None
    if may_have_names:
        rows, labels = _without_names(name, rows, announce)
    if not rows:
        raise InputError(f"{name} has no numbers. {_EXAMPLE}")
    numbers = [[_number(cell) for cell in row] for row in rows]
    for index, (row, values) in enumerate(zip(rows, numbers, strict=True), 1):
        if None in values:
            column = values.index(None)
            found = quote(row[column]) if row[column] else "an empty cell"
            raise InputError(
                f"{name} has {found} in row {index}, column {column + 1}, which isn't a number. "
                f"{_EXAMPLE}"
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
    return Matrix(np.array(numbers, float), labels)


def _without_names(name: str, rows: Cells, announce: Announce) -> tuple[Cells, list[str] | None]:
    """Take off a title, a header and a first column of labels."""

    def is_word(cell: str) -> bool:
        return _number(cell) is None

    header: list[str] = []
    while rows[1:]:
        first, width = rows[0], len(rows[-1])
        is_title = is_word(first[0]) and (len(first) != width and not is_word(rows[-1][0]))
        numbered = first[1:] in (
            [str(n + start) for n in range(len(first) - 1)] for start in (0, 1)
        )
        if not (all(map(is_word, first)) or is_title or (not first[0] and numbered)):
            break
        header, rows = first, rows[1:]
    if (
        rows[1:]
        and not header
        and rows[0][1:]
        and rows[0] == [str(n) for n in range(len(rows[0]))]
        and "." in "".join(rows[1])
    ):
        announce(f"The first row of {name} is read as numbers. If it is a header, remove it.")
    has_index = (
        len(header) == len(rows[0]) and header[0].lower() in ("", "index") if header else False
    )
    if rows and rows[0][1:] and (has_index or all(row[0] and is_word(row[0]) for row in rows)):
        return [row[1:] for row in rows], [row[0] for row in rows]
    return rows, None
