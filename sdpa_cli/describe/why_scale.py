"""--why-scale: what the division does to one row, and why it is by a square root."""

from sdpa_cli.describe.formula import strongest_keys
from sdpa_cli.formatting import quote
from sdpa_cli.records.steps import RANDOM_KEYS, Explanation, random_scores
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b

COMPARED_KEYS = 14


def scale_comparison(result: Explanation) -> tuple[dict[str, Array], str]:
    """The example row's weights with and without scaling, by name, and what that shows."""
    size, names = result.q.shape[1], ("scaled", "unscaled")
    if size == 1 and result.scale == 1:
        text = "With dₖ = 1, dividing by √dₖ changes nothing."
    elif result.scale == 1:
        names = "as it is", f"if ÷ √{size}"
        text = "There is no scaling here. Dividing by √dₖ would shrink the gaps between the scores."
    else:
        scaled, unscaled = result.weights[result.row].max(), result.other_weights.max()
        text = (
            "Scaling changes the gaps between the scores, and so how sharp the softmax is. The "
            f"largest weight is {scaled:.2f} with it, and {unscaled:.2f} without."
        )
    return {names[0]: result.weights[result.row], names[1]: result.other_weights}, text


def row_comparison(result: Explanation) -> b.Section:
    keys = strongest_keys(result.weights[result.row], COMPARED_KEYS)
    distributions, text = scale_comparison(result)
    columns: list[b.Column] = [b.TextColumn("key", [result.keys[n] for n in keys], tone="strong")]
    for name, weights in distributions.items():
        shown = weights[keys].tolist()
        columns.append(b.BarColumn(name, [f"{n:.2f}" for n in shown], shown, b.Extent(1)))
    if len(keys) < len(result.keys):
        text += f" These are the {len(keys)} strongest keys."
    remark = f"the row of {quote(result.queries[result.row])}"
    return b.Section([b.Paragraph(text), b.Table(columns)], "Why scale?", remark)


def row_bars(result: Explanation) -> b.PairedBars:
    """The same comparison, for the diagram."""
    compared = strongest_keys(result.weights[result.row], COMPARED_KEYS)
    distributions, _ = scale_comparison(result)
    first, second = (p[compared].tolist() for p in distributions.values())
    name, other = distributions
    labels = [result.keys[key] for key in compared]
    return b.PairedBars("Why scale?", labels, (first, second), (name, other))


def question() -> b.Section:
    task = (
        "q·k adds up dₖ products. For random vectors, how does its spread grow with dₖ? What would "
        "the softmax give for a large dₖ with no division, and with a division by dₖ?"
    )
    return b.Section([b.Paragraph(task)], "Why a square root?")


def square_root() -> b.Section:
    reason = (
        "q·k adds up dₖ products. Some are positive and some negative, so they partly cancel, and "
        "the sum spreads like √dₖ, not like dₖ. So do 100 coin tosses of ±1, which typically end "
        "about 10 from 0. Here are random vectors:"
    )
    outcome = (
        "Undivided, the scores spread as dₖ grows, until one key takes almost all. Divided by dₖ, "
        f"they shrink, until all {RANDOM_KEYS} keys get the same. Only √dₖ keeps them alike at "
        "every size."
    )
    blocks = b.Paragraph(reason), square_root_tables(), b.Paragraph(outcome)
    return b.Section(blocks, "Why a square root?")


def square_root_tables() -> b.Panels:
    def table(title: str, rows: list[list[float]]) -> b.Table:
        sizes = b.TextColumn("dₖ", [str(row["size"]) for row in random_scores()], tone="faint")
        columns = [
            b.TextColumn(
                name, [f"{n:.2f}" for n in numbers], tone="strong" if "√" in name else "plain"
            )
            for name, numbers in zip(("÷ 1", "÷ √dₖ", "÷ dₖ"), zip(*rows, strict=True), strict=True)
        ]
        return b.Table([sizes, *columns], title=title)

    spread = table("Spread of q·k", [row["spread"] for row in random_scores()])
    largest = [row["largest_weight"] for row in random_scores()]
    return b.Panels([spread, table(f"Largest of {RANDOM_KEYS} weights", largest)])
