"""Workbooks and Parquet files, as the lines of CSV or JSON that `tables` reads.

So a title above the header, or a nested column, is handled in one place for every format.
"""

import csv
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import file_size, quote
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.lines import Line, Note, read_error, read_lines, suffix_of
from sdpa_cli.readers.tables import WORKBOOK_SUFFIXES, find_name, quote_names

MAX_WORKBOOK = 500_000_000  # bytes, unpacked. A sheet is held in memory whole
PARQUET_ROWS = 1000  # that are read at a time


def read_table_lines(
    path: str, options: ReadOptions, note: Note, before_waiting: Callable[[], None] = lambda: None
) -> Iterator[Line]:
    """The lines of any file. Those of a workbook or a Parquet file are numbered by row."""
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return _workbook_lines(path, options.sheet, note)
    if suffix_of(path) == ".parquet":
        return _parquet_lines(path)
    return read_lines(path, options.encoding, note, before_waiting)


def _workbook_lines(path: str, sheet: str | None, note: Note) -> Iterator[Line]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        size = os.path.getsize(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK:
            limit = file_size(MAX_WORKBOOK)
            raise InputError(f"{path} unpacks to over {limit}. Save the sheet as CSV or Parquet.")
        workbook = CalamineWorkbook.from_path(path)
        names = workbook.sheet_names
        if sheet is None:
            sheets = map(workbook.get_sheet_by_name, names)
            chosen = next((one for one in sheets if one.start is not None), None)
        else:
            chosen = workbook.get_sheet_by_index(_sheet_index(path, names, sheet))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} isn't a whole workbook ({error}). Save it again.") from error
    except OSError as error:
        raise read_error(path, error) from error
    if chosen is None or chosen.start is None:
        return
    if sheet is None and len(names) > 1:
        note(f"In {path}, the sheet {quote(chosen.name)} is read. --sheet chooses another.")
    yield Line(0, "sep=,")
    for number, row in enumerate(chosen.iter_rows(), 1):
        line = io.StringIO()
        csv.writer(line).writerow(map(_cell_text, row))
        yield Line(number, line.getvalue().removesuffix("\r\n").replace("\r\n", "\n"))


def _sheet_index(path: str, names: list[str], sheet: str) -> int:
    numbers = [str(number) for number in range(1, len(names) + 1)]
    index = find_name(names + numbers, [sheet])
    if index is None:
        raise InputError(f"{path} has no sheet {quote(sheet)}. Choose one of {quote_names(names)}.")
    return index % len(names)


def _cell_text(value: object) -> str:
    """A workbook holds every number as a float, so the label 1 arrives as 1.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parquet_lines(path: str) -> Iterator[Line]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError(
            f'{path} is Parquet, which needs the extra "parquet". Run: pip install pyarrow'
        ) from None

    def as_text(value: object) -> str | None:
        return None if isinstance(value, bytes) else str(value)

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            batches = file.iter_batches(PARQUET_ROWS, use_threads=False)
            for number, row in enumerate((row for one in batches for row in one.to_pylist()), 1):
                yield Line(number, json.dumps(row, ensure_ascii=False, default=as_text))
    except (ArrowException, OSError) as error:
        raise InputError(f"{path} isn't a whole Parquet file ({error}). Save it again.") from error
