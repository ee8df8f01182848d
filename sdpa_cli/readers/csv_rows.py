"""Read the rows under a CSV header. `csv` parses them, and a bad one fails alone."""

import csv
from collections.abc import Iterator

from sdpa_cli.formatting import plural, quote
from sdpa_cli.readers.columns import Row, select
from sdpa_cli.readers.csv_header import NUMBER, Header, width_of
from sdpa_cli.readers.lines import MAX_ROW, Line, Lookahead, Note

MAX_ROW_LINES = 1000

_ROW_TOO_LONG = "This row is over 16 MB, the limit for one row. Save its text as a .txt file."
_TOTALS = ("total", "totals", "grand total")


def csv_rows(lines: Lookahead, header: Header, note_guess: Note) -> Iterator[Row]:
    columns = select(header.names, header.positions)
    delimiter, width = header.delimiter, len(header.names)
    has_noted = False
    scanned_to = 0  # the line on which the last search for a closing quote failed
    for line in lines:
        if line.number <= header.line:
            continue
        if line.partial:
            yield Row(line.number, [], _ROW_TOO_LONG, columns)
            continue
        used, cells = [line], None
        if '"' in line.text:
            # Search each line for a closing quote once at most, so that reading takes linear time.
            source = lines if line.number >= scanned_to else Lookahead([])
            count, cells = _parse_quoted(line, source, delimiter)
            used += source.peek(count - 1)
        if len(used) > 1:
            widths = {len(other.text.split(delimiter)) for other in used if other.text.strip()}
            # If every line between the quotes is a whole row, the quotes are part of the text.
            # That is common in TSV files, which often use no quoting.
            if cells and widths == {width} != {1} and (delimiter == "\t" or len(cells) != width):
                cells = None
            if not has_noted and (cells is None or min(widths) >= width):
                effect = f"makes one row of {len(used):,} lines. If it is stray, remove it"
                if cells is None:
                    effect = "is read as part of its text, so the lines below it stay rows"
                note_guess(f"the quote on line {line.number} {effect}")
                has_noted = True
        if cells is None:  # a quote that doesn't enclose a whole cell is an ordinary character
            scanned_to = max(scanned_to, used[-1].number)
            used, cells = [line], line.text.split(delimiter)
        for _ in used[1:]:
            next(lines)

        if width == 1 and width_of(cells) > 1:  # with one column, a delimiter is part of the text
            cells = ["\n".join(other.text for other in used).rstrip(delimiter)]
        if len(used) > MAX_ROW_LINES:
            problem = (
                f"The quote in this row closes on line {used[-1].number}, and a row may have at "
                f"most {MAX_ROW_LINES:,} lines. Save its text as .txt, or remove a stray quote."
            )
            yield Row(line.number, [], problem, columns)
        elif not width_of(cells):
            continue
        elif width > 1 and (kind := _kind_of_filler(cells, header, lines)):
            note_guess(f"line {line.number} is skipped, since it {kind}")
        elif width > 1 and not width_of(header.names) <= len(cells) <= width:
            advice = "Give it a cell for each column, even an empty one."
            if len(cells) > width:
                advice = f"Put quotes around a text with {delimiter!r} in it, or name every column."
            problem = (
                f"This row has {plural(len(cells), 'cell')} and the header has {width}. {advice}"
            )
            yield Row(line.number, [], problem, columns)
        else:
            selected = [cell.strip() for cell in select(cells, header.positions)]
            yield Row(line.number, selected, columns=columns)


def _kind_of_filler(cells: list[str], header: Header, following: Lookahead) -> str | None:
    """What a row is, if it is one of those that a spreadsheet has beside its data."""
    if header.line and [cell.strip() for cell in cells] == header.names:
        return "repeats the header"
    first, *others = (cell.strip() for cell in cells if cell.strip())
    if first.casefold().rstrip(":") in _TOTALS and others and all(map(NUMBER.fullmatch, others)):
        is_last = not any(line.text.strip(header.delimiter + " ") for line in following.peek(1))
        return f"is a last row that says {quote(first)}" if is_last else None
    return None


def _parse_quoted(first: Line, rest: Lookahead, delimiter: str) -> tuple[int, list[str] | None]:
    """Parse the row that starts at `first`, with inner quotes written as "" or else as \\".

    Returns how many lines were looked at, and the cells, or None if the quotes aren't valid CSV.
    """
    seen: list[str] = []

    def feed(inner_quote: str) -> Iterator[str]:
        size, line, following = 0, first, rest.peek(MAX_ROW)
        seen.clear()
        while size <= MAX_ROW and not line.partial:
            seen.append(line.text)
            yield line.text.rstrip(" ").replace(inner_quote, '""') + "\n"
            size += len(line.text) + 100  # a line in the buffer costs about that much more
            line = next(following, Line(0, "", partial=True))

    for inner_quote in ('""', '\\"'):
        reader = csv.reader(
            feed(inner_quote),
            delimiter=delimiter,
            skipinitialspace=delimiter != "\t",
            strict=True,
        )
        try:
            cells = next(reader)
        except csv.Error:
            if not any('\\"' in text for text in seen):
                break
        else:
            return len(seen), cells
    return len(seen), None
