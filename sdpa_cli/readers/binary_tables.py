"""Workbooks and Parquet files, as the lines of CSV or JSON that `tables` reads.

So a title above the header, or a nested column, is handled in one place for every format.
"""

import csv
import io
import json
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import file_size, quote
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.columns import Column, find_name, quote_names
from sdpa_cli.readers.conversations import CONVERSATION_KEYS, SETTING_KEYS, UNSUPPORTED_KEYS
from sdpa_cli.readers.csv_header import HeaderSearch
from sdpa_cli.readers.lines import Line, Lookahead, Note, read_error, read_lines, suffix_of
from sdpa_cli.readers.tables import WORKBOOK_SUFFIXES

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MAX_WORKBOOK = 500_000_000  # bytes, unpacked. A sheet is held in memory whole
MAX_CELLS = 20_000_000  # of a sheet, up to its last cell. Even an empty one takes 32 bytes
PARQUET_ROWS = 1000  # that are read at a time


def read_table_lines(
    path: str,
    options: ReadOptions,
    wanted: Sequence[Column],
    note: Note,
    before_waiting: Callable[[], None] = lambda: None,
) -> Iterator[Line]:
    """The lines of any file. Those of a workbook or a Parquet file are numbered by row."""
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return _workbook_lines(path, options.sheet, wanted, note)
    if suffix_of(path) == ".parquet":
        return _parquet_lines(path, wanted)
    return read_lines(path, options.encoding, note, before_waiting)


def _workbook_lines(
    path: str, sheet: str | None, wanted: Sequence[Column], note: Note
) -> Iterator[Line]:
    """The named sheet, or the first visible one that has the columns, or else any cells."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        extents = _sheet_extents(path)
        workbook = CalamineWorkbook.from_path(path)
        sheets = workbook.sheets_metadata
        names = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
        candidates = names
        if sheet is not None:
            candidates = [workbook.sheet_names[_sheet_index(path, workbook.sheet_names, sheet)]]
        chosen = None
        for name in candidates:
            _check_extent(path, name, extents.get(name, "A1"))
            if (one := workbook.get_sheet_by_name(name)).start is None:
                continue
            chosen = chosen or one
            if HeaderSearch(Lookahead(_sheet_lines(one, path)), "", wanted).by_name():
                chosen = one
                break
    except (CalamineError, zipfile.BadZipFile, zlib.error, SyntaxError) as error:
        raise InputError(f"{path} isn't a whole workbook ({error}). Save it again.") from error
    except OSError as error:
        raise read_error(path, error) from error
    if chosen is None:
        return
    if sheet is None and len(names) > 1:
        note(f"In {path}, the sheet {quote(chosen.name)} is read. --sheet chooses another.")
    yield from _sheet_lines(chosen, path)


def _sheet_lines(sheet: "CalamineSheet", path: str) -> Iterator[Line]:
    """A cell that is merged over several rows counts in each of them."""
    merged = defaultdict[int, list[tuple[int, int]]](list)  # by top row: column, bottom row
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if suffix_of(path) != ".ods" else ():
        merged[top].append((left - (sheet.start or (0, 0))[1], bottom))
    carried: dict[int, tuple[object, int]] = {}  # by column: the value, and its bottom row
    yield Line(0, "sep=,")
    for index, row in enumerate(sheet.iter_rows()):
        carried |= {at: (row[at], end) for at, end in merged.get(index, ()) if 0 <= at < len(row)}
        cells = dict[int, object](enumerate(row))
        cells |= {at: value for at, (value, end) in carried.items() if index <= end}
        line = io.StringIO()
        csv.writer(line).writerow(map(_cell_text, cells.values()))
        yield Line(index + 1, line.getvalue().removesuffix("\r\n").replace("\r\n", "\n"))


def _sheet_extents(path: str) -> dict[str, str]:
    """The last cell of each sheet, such as Z100, if the file states it. Refuses a huge workbook."""
    from xml.etree.ElementTree import fromstring

    too_large = f"{path} unpacks to over {file_size(MAX_WORKBOOK)}. Save the sheet as CSV."
    if os.path.getsize(path) > MAX_WORKBOOK:
        raise InputError(too_large)
    extents: dict[str, str] = {}
    if not zipfile.is_zipfile(path):
        return extents
    with zipfile.ZipFile(path) as archive, suppress(KeyError):  # only .xlsx has these members
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK:
            raise InputError(too_large)
        links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        members = {link.attrib["Id"]: link.attrib["Target"] for link in links}
        for sheet in fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
            with archive.open("xl/" + members[link].removeprefix("/xl/")) as member:
                if found := re.search(
                    rb'dimension ref="\w+:([A-Z]{1,3}\d{1,7})"', member.read(4096)
                ):
                    extents[sheet.attrib["name"]] = found[1].decode()
    return extents


def _check_extent(path: str, sheet: str, last_cell: str) -> None:
    letters = last_cell.rstrip("0123456789")
    columns = sum(26**n * (ord(letter) - 64) for n, letter in enumerate(reversed(letters)))
    if columns * int(last_cell.removeprefix(letters)) > MAX_CELLS:
        raise InputError(
            f"In {path}, the sheet {quote(sheet)} reaches to the cell {last_cell}, which is past "
            f"the limit of {MAX_CELLS:,} cells. Delete any stray cells, or save it as CSV."
        )


def _sheet_index(path: str, names: list[str], sheet: str) -> int:
    numbers = [str(number) for number in range(1, len(names) + 1)]
    index = find_name(names + numbers, [sheet])
    if index is None:
        raise InputError(f"{path} has no sheet {quote(sheet)}. Choose one of {quote_names(names)}.")
    return index % len(names)


def _cell_text(value: object) -> str:
    """A workbook holds every number as a float, so the label 1 arrives as 1.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parquet_lines(path: str, wanted: Sequence[Column]) -> Iterator[Line]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError(
            f'{path} is Parquet, which needs the extra "parquet". Run: pip install pyarrow'
        ) from None

    def as_text(value: object) -> str:
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            used, number = _used_columns(names, wanted), count(1)
            for batch in file.iter_batches(PARQUET_ROWS, columns=used, use_threads=False):
                for cells in zip(*map(_parquet_cells, batch.columns), strict=True):
                    row = dict.fromkeys(names) | dict(zip(batch.schema.names, cells, strict=True))
                    yield Line(next(number), json.dumps(row, ensure_ascii=False, default=as_text))
    except (ArrowException, OSError) as error:
        raise InputError(f"{path} isn't a whole Parquet file ({error}). Save it again.") from error


def _used_columns(names: list[str], wanted: Sequence[Column]) -> list[str]:
    """Others may be large, as audio is. With no column for the text, all are read, to list them."""

    def find(column: Column) -> int | None:
        return find_name(names, [*column.names, *(n.partition(".")[0] for n in column.names)])

    if find(wanted[0]) is None:
        return names
    used = {names[at] for at in map(find, wanted) if at is not None}
    if used.intersection(CONVERSATION_KEYS):
        used.update(SETTING_KEYS, UNSUPPORTED_KEYS)
    return [name for name in names if name in used]


def _parquet_cells(column: Any) -> list[object]:
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError):  # a time in nanoseconds or after 9999, which Python lacks
        return list(column.cast("string").to_pylist())
