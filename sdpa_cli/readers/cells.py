"""Cut the text of a matrix into cells, and tell its numbers from the names around them."""

import csv
import re
from collections.abc import Callable

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.readers.lines import FENCE
from sdpa_cli.readers.wanted import HEADER_WITHIN

CellRows = list[list[str]]

EXAMPLE = 'Type it like "1 0; 0 1", or name a .csv, .txt, .json or .npy file.'

# A comment, but not a spreadsheet's #DIV/0! or #N/A; Excel's hint; a fence from a chat or a page.
_REMARK = re.compile(rf"^(#(?![A-Z/0]+[!?]|N/A)|//|sep=|{FENCE}).*\n?", re.MULTILINE)
_CALL = re.compile(r"[\w.]*\(")  # np.array(
_THREE_AXES = re.compile(r"\[\s*\[\s*\[")
_TWO_AXES = re.compile(r"\[\s*\[")
_BETWEEN_ROWS = re.compile(r"\][\s,;]*\[")
_INDEX_NAMES = ("", "index", "unnamed: 0")  # what pandas and R put above the names of the rows
_TRUTHS = {"true": "1", "false": "0"}


def without_remarks(text: str) -> str:
    return _REMARK.sub("", text).strip("\n ")


def number(cell: str) -> float | None:
    cell = cell.strip().lower().replace("−", "-").replace("∞", "inf").replace(",", ".")
    top, slash, bottom = _TRUTHS.get(cell, cell).partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        return None


def typed(text: str) -> CellRows:
    """Rows between semicolons, line breaks or brackets, as in MATLAB, JSON and NumPy."""
    text = text.strip()
    if (call := _CALL.match(text)) and "]" in text and text.endswith(")"):
        text = text[call.end() : text.rindex("]") + 1]
    if _THREE_AXES.match(text):
        raise InputError(f"A matrix has two axes, and {quote(text)} has more. {EXAMPLE}")
    if _TWO_AXES.search(text) or _BETWEEN_ROWS.search(text):
        rows = _BETWEEN_ROWS.split(text.strip("[], \n"))
    elif _is_wrapped_list(text):
        rows = [text[1:-1]]
    else:
        rows = re.split(r"[;\n]", text.strip("[]"))
    return [_split(row) for row in rows if row.strip()]


def _is_wrapped_list(text: str) -> bool:
    """One JSON list, with a number on each line."""
    is_one_list = text.startswith("[") and text.endswith("]") and ";" not in text
    return is_one_list and bool(re.search(r",\s*\n", text))


def _split(row: str) -> list[str]:
    row = row.strip().removesuffix(",").strip()
    cells = row.split() if _has_decimal_commas(row) else re.split(r"\s*,\s*|\s+", row)
    return [cell.strip('"') for cell in cells]


def _has_decimal_commas(row: str) -> bool:
    """As in 0,5 1,5, where spaces already part the numbers."""
    return bool(re.search(r"\d,\d", row) and re.search(r"\d\s+[-−+\d]", row))


def saved(
    name: str, text: str, announce: Callable[[str], None], headings: CellRows | None = None
) -> tuple[CellRows, list[str] | None]:
    """The cells of a table without its title and header, and the labels of its rows, if any.

    Who has a use for the lines above the numbers gives `headings`, to collect them.
    """
    lines = [line for line in text.split("\n") if line.strip(",; \t")]
    rows = _without_padding(_table_cells(name, lines)) if lines else []
    header: list[str] = []
    for _ in range(HEADER_WITHIN):
        if len(rows) < 2 or not _is_heading(rows[0], rows[-1]):
            break
        header = rows.pop(0)
        if headings is not None:
            headings.append(header)
            continue
        announce(f"In {name}, {quote(' '.join(header).strip())} is passed over as a heading.")
    if not rows or len(rows[0]) < 2:
        return rows, None
    if not header and _counts_up(rows[0]) and "." in "".join(rows[-1]):
        announce(f"The first row of {name} is read as numbers. If it is a header, remove it.")

    first, last = [row[0] for row in rows], [row[-1] for row in rows]
    if _are_words(first) or _has_index(header, rows):
        rows, labels = [row[1:] for row in rows], first
    elif len(header) == len(rows[0]) - 1 and _has_row_names(header, first, lines[-1]):
        announce(f"In {name}, the first column has no heading, so it is read as the rows' names.")
        rows, labels = [row[1:] for row in rows], first
    elif _are_words(last):
        rows, labels = [row[:-1] for row in rows], last
    else:
        if header and _are_row_numbers(first):
            announce(f"The first column of {name} is read as numbers. If it names rows, remove it.")
        return rows, None
    if labels[-1].lower() in ("total", "sum"):
        announce(f"In {name}, {quote(labels[-1])} is read as a row. If it isn't one, remove it.")
    return rows, labels


def _table_cells(name: str, lines: list[str]) -> CellRows:
    """The last line shows the delimiter, since a title may come first."""
    last = lines[-1].strip(",; \t")
    unquoted = re.sub(r'"[^"]*"', '""', last)
    delimiter = next((mark for mark in ";\t," if mark in unquoted), None)
    if delimiter is None or (delimiter == "," and _has_decimal_commas(unquoted)):
        if '"' not in last:
            return [_split(line.strip(" ;\t")) for line in lines]
        delimiter, lines = " ", [line.strip(",; \t") for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in reader]
    except csv.Error as problem:
        raise InputError(f"{name} has a cell that is too long for a number. {EXAMPLE}") from problem


def _without_padding(rows: CellRows) -> CellRows:
    """Spreadsheets pad a sheet with empty columns."""
    used = {place for row in rows for place, cell in enumerate(row) if cell}
    columns = slice(min(used, default=0), max(used, default=0) + 1)
    return [row[columns] for row in rows if any(row)]


def _are_words(cells: list[str]) -> bool:
    return all(cell and number(cell) is None for cell in cells)


def _is_heading(row: list[str], last: list[str]) -> bool:
    has_no_number = all(number(cell) is None for cell in row)
    is_title = number(row[0]) is None and number(last[0]) is not None and len(row) != len(last)
    is_from_pandas = not row[0] and _counts_up(row[1:])
    return has_no_number or is_title or is_from_pandas


def _has_index(header: list[str], rows: CellRows) -> bool:
    return len(header) == len(rows[0]) and header[0].lower() in _INDEX_NAMES


def _has_row_names(header: list[str], first: list[str], last_line: str) -> bool:
    """R quotes the names of the rows, or else counts them under a header such as V1 V2."""
    are_quoted = last_line.startswith('"') and last_line.count('"') == 2
    stems = {heading.rstrip("0123456789") for heading in header}
    return are_quoted or (len(header) > 1 and len(stems) == 1 and _are_row_numbers(first))


def _are_row_numbers(cells: list[str]) -> bool:
    return len(cells) > 1 and (_counts_up(cells) or _counts_up(cells, start=1))


def _counts_up(cells: list[str], start: int = 0) -> bool:
    """As the names that pandas and R give to rows and columns do."""
    return all(cell == str(place) for place, cell in enumerate(cells, start))
