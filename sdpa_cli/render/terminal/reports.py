"""The answers of `find`, `heads` and `probe` on a terminal."""

from itertools import zip_longest

from rich.segment import Segment

from sdpa_cli.printable import as_label, printable
from sdpa_cli.records import HeadMap, Report
from sdpa_cli.render import captions, legends
from sdpa_cli.render.colours import Scale, scale_to
from sdpa_cli.render.terminal.columns import Cell, columns
from sdpa_cli.render.terminal.screen import BOLD, DIM, Line, Screen, width_of
from sdpa_cli.settings import Look

SHORT_NAMES = {
    "previous": "prev",
    "special": "spec",
    "punctuation": "punct",
    "duplicate": "dup",
    "induction": "ind",
    "entropy": "entr",
    "distance": "dist",
}


def draw(report: Report, look: Look, screen: Screen) -> list[Line]:
    body = {"find": _find, "heads": _heads, "probe": _probe}[report.kind](report, look, screen)
    title = printable(look.title or report.title)
    lines = [
        *screen.prose(title, BOLD),
        [],
        *body,
        [],
        *screen.prose(captions.model_name(report.model)),
    ]
    for note in legends.notes(report):
        lines += screen.prose(note, None if note in report.warnings else DIM)
    if command := report.facts.get("command"):
        lines += [[], [Segment("See the best one:")], [Segment(f"  {_one_line(command)}", BOLD)]]
    return lines


def _one_line(command: str) -> str:
    """Never wrapped, so that it can be copied. Its own line breaks lie within quotes."""
    return "\n".join(printable(line) for line in command.split("\n"))


def head_map(shown: HeadMap, scale: Scale, screen: Screen, room: int) -> list[Line]:
    """Layers down and heads across, with numbers if they fit in `room`."""
    cell = min(max((room - 3) // len(shown.heads), 1), 4 + (scale.top > 1))
    step = 1 if cell > 2 else 2 if cell == 2 else 4
    numbers = "".join(f"{head:>{cell}}".ljust(cell * step) for head in shown.heads[::step])
    lines = [[Segment("   " + numbers, DIM)]]
    for layer, scores in zip(shown.layers, shown.scores.tolist(), strict=True):
        line = [Segment(f"{layer:>2} ", DIM)]
        for score, level in zip(scores, scale.levels(scores).tolist(), strict=True):
            text = f"{score:.1f}" if scale.top > 1 else captions.number(score)
            has_room = cell > len(text)
            line.append(
                Segment(text.rjust(cell), screen.fill(scale, level))
                if has_room
                else screen.swatch(scale, level, cell)
            )
        lines.append(line)
    return [*lines, [Segment("   "), *screen.legend(scale, 8), Segment("  layers ↓ heads →", DIM)]]


def _find(report: Report, look: Look, screen: Screen) -> list[Line]:
    (scores,), open_ended = report.maps, report.facts["to"] is None
    scale = scale_to(float(scores.scores.max()), look, screen.theme)
    rows: list[list[Cell]] = [
        [
            *[Segment(as_label(row["key"]), BOLD)] * open_ended,
            Segment(legends.head_name(row), BOLD),
            Segment(f" {row['weight']:.3f} ", screen.fill(scale, int(scale.levels(row["weight"])))),
            Segment("neighbour" * row["neighbour"], DIM),
        ]
        for row in report.rows
    ]
    ranking = columns(
        [*["word"] * open_ended, "head", "weight ", ""], rows, ">" * open_ended + ">><", gap=1
    )
    left = max(map(width_of, ranking)) + 2
    if left + max(3 + 2 * len(scores.heads), 40) > screen.width:
        return [*ranking, [], *head_map(scores, scale, screen, screen.width)]
    blank: Line = []
    pairs = zip_longest(
        ranking, head_map(scores, scale, screen, screen.width - left), fillvalue=blank
    )
    return [[*one, Segment(" " * (left - width_of(one))), *other] for one, other in pairs]


def _heads(report: Report, look: Look, screen: Screen) -> list[Line]:
    sort = report.facts["sort"]
    scales = {m.name: scale_to(1, look, screen.theme) for m in report.maps}
    for shown in report.maps[-2:]:  # entropy and distance aren't shares
        scales[shown.name] = Scale(look.cmap or screen.theme, max(float(shown.scores.max()), 1.01))

    def cell(name: str, score: float) -> Segment:
        scale = scales[name]
        text = f"{score:5.1f}" if scale.top > 1 else f" {captions.number(score)} "
        return Segment(text, screen.fill(scale, int(scale.levels(score))))

    rows: list[list[Cell]] = [
        [
            Segment(legends.head_name(row), BOLD),
            *(cell(name, row[name]) for name in scales),
            row["label"] or "",
        ]
        for row in report.rows
    ]
    lines = columns(
        ["head", *(SHORT_NAMES.get(n, n) for n in scales), "label"], rows, ">" * 10 + "<", gap=1
    )
    key = "; ".join(
        f"{SHORT_NAMES.get(name, name)}: {words}" for name, words in legends.SCORE_NAMES.items()
    )
    lines += [[], *screen.prose(key + ".", DIM), []]
    if sort:
        shown = next(m for m in report.maps if m.name == sort)
        return [
            *lines,
            [Segment(legends.SCORE_NAMES[sort], BOLD)],
            *head_map(shown, scales[sort], screen, screen.width),
        ]
    for label in sorted({row["label"] for row in report.rows} - {None}):
        names = [legends.head_name(row) for row in report.rows if row["label"] == label]
        listed = " ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
        lines += screen.prose(f"{label}: {listed}")
    return lines + screen.prose("--sort NAME --top 10 ranks the heads by one score.", DIM)


def _probe(report: Report, look: Look, screen: Screen) -> list[Line]:
    scale = Scale(screen.theme)
    rows: list[list[Cell]] = []
    for row in legends.by_reliability(report):
        few = row["count"] < legends.FEW_LINKS
        accuracy, baseline = (
            Segment(f" {row[name]:.3f} ", screen.fill(scale, int(scale.levels(row[name]))))
            for name in ("accuracy", "baseline")
        )
        rows.append(
            [
                Segment(as_label(row["relation"]), DIM if few else BOLD),
                f"{row['count']:,}{'*' if few else ' '}",
                Segment(legends.head_name(row), BOLD),
                legends.direction(row),
                accuracy,
                baseline,
                f"{row['offset']:+d}",
                Segment(
                    f"{row['other_layer']}.{row['other_head']} {row['other_accuracy']:.3f}", DIM
                ),
            ]
        )
    return columns(
        ["relation", "count ", "head", "direction", "accuracy", "baseline", "offset", "other way"],
        rows,
        "<>><>>>>",
        gap=1,
    )
