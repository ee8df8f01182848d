"""Cut the text of a matrix into cells, and tell its numbers from the names around them."""

import re
from collections.abc import Callable

from sdpa_cli.errors import InputError
from sdpa_cli.printable import quote
from sdpa_cli.reading.tables import FENCE, cells_of

CellRows = list[list[str]]

EXAMPLE = 'Type it like "1 0; 0 1", or name a .csv, .txt, .json or .npy file.'

# A comment, but not a spreadsheet's #DIV/0! or #N/A; Excel's hint; a fence from a chat or a page.
_REMARK = re.compile(rf"^(#(?![A-Z/0]+[!?]|N/A)|//|sep=|{FENCE}).*\n?", re.MULTILINE)


def without_remarks(text: str) -> str:
    return _REMARK.sub("", text).strip("\n ")


def typed(text: str) -> CellRows:
    """Rows between semicolons, line breaks or brackets, as in MATLAB, JSON and NumPy."""
    text = re.sub(r"^[\w.]*\((.*\]).*\)$", r"\1", text.strip(), flags=re.DOTALL)  # np.array(…)
    if re.match(r"\[\s*\[\s*\[", text):
        raise InputError(f"A matrix has two axes, and {quote(text)} has more. {EXAMPLE}")
    if re.search(r"\[\s*\[|\][\s,;]*\[", text):
        rows = re.split(r"\][\s,;]*\[", text.strip("[], \n"))
    elif re.fullmatch(r"\[[^;]*,\s*\n[^;]*\]", text):  # one JSON list, a number on each line
        rows = [text[1:-1]]
    else:
        rows = re.split(r"[;\n]", text.strip("[]"))
    return [_split(row) for row in rows if row.strip()]


def saved(text: str) -> CellRows:
    """A row on each line. The last shows the delimiter, since a title may come first."""
    lines = [line for line in text.split("\n") if line.strip(",; \t")]
    last = lines[-1].strip(",; \t") if lines else ""
    delimiter = next((mark for mark in ";\t," if mark in last), None)
    if delimiter and not (delimiter == "," and _has_decimal_commas(last)):
        rows = [cells_of(line, delimiter) for line in lines]
    else:
        rows = [_split(line.strip(" ;\t")) for line in lines]
    # Spreadsheets pad a sheet with empty columns.
    used = sorted({place for row in rows for place, cell in enumerate(row) if cell})
    return [row[used[0] : used[-1] + 1] for row in rows] if used else []


def _has_decimal_commas(row: str) -> bool:
    """As in 0,5 1,5, where spaces already part the numbers."""
    return bool(re.search(r"\d,\d", row) and re.search(r"\d\s+[-−+\d]", row))


def _split(row: str) -> list[str]:
    row = row.strip().removesuffix(",").strip()
    cells = row.split() if _has_decimal_commas(row) else re.split(r"\s*,\s*|\s+", row)
    return [cell.strip('"') for cell in cells]


def number(cell: str) -> float | None:
    cell = cell.strip().replace("−", "-").replace("∞", "inf").lower()
    top, slash, bottom = (
        {"true": "1", "false": "0"}.get(cell, cell).replace(",", ".").partition("/")
    )
    try:
        return float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return None


def without_names(
    name: str, rows: CellRows, announce: Callable[[str], None]
) -> tuple[CellRows, list[str] | None]:
    """Take off a title and a header, and a first or last column of words, which are the labels."""
    header: list[str] = []
    while rows[1:] and _is_heading(rows[0], rows[-1]):
        header, *rows = rows
        announce(f"In {name}, {quote(' '.join(header).strip())} is passed over as a heading.")
    if not rows or not rows[0][1:]:
        return rows, None
    if not header and _counts_up(rows[0]) and "." in "".join(rows[-1]):
        announce(f"The first row of {name} is read as numbers. If it is a header, remove it.")

    has_index = len(header) == len(rows[0]) and header[0].lower() in ("", "index")
    for place, rest in ((0, slice(1, None)), (-1, slice(-1))):
        labels = [row[place] for row in rows]
        if has_index or all(label and number(label) is None for label in labels):
            if labels[-1].lower() in ("total", "sum"):
                announce(
                    f"In {name}, {quote(labels[-1])} is read as a row. If it isn't one, remove it."
                )
            return [row[rest] for row in rows], labels
    return rows, None


def _is_heading(row: list[str], last: list[str]) -> bool:
    is_word = [number(cell) is None for cell in row]
    is_title = is_word[0] and len(row) != len(last) and number(last[0]) is not None
    return all(is_word) or is_title or (not row[0] and _counts_up(row[1:]))


def _counts_up(row: list[str]) -> bool:
    """As the names that pandas gives to columns do."""
    return row == [str(place) for place in range(len(row))]
