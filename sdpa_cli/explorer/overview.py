"""The pane in which a head is chosen."""

import numpy as np
from rich.segment import Segment
from rich.text import Text

from sdpa_cli import formatting
from sdpa_cli.explorer.pane import CHOSEN, POINTED, Pane, spot, window
from sdpa_cli.explorer.session import ALL, Session
from sdpa_cli.render.colours import Scale, scale_for
from sdpa_cli.render.terminal.screen import BOLD, DIM, Line, Screen, cut
from sdpa_cli.text import captions
from sdpa_cli.types.blocks import Extent


class Overview(Pane):
    """Layers down and heads across, coloured by the weight between the two chosen words."""

    ranking = False

    def place(self, session: Session) -> tuple[int, int]:
        return session.layer, session.head

    def go(self, session: Session, row: int, column: int) -> None:
        session.choose_head(row, column)

    def ranked(self) -> list[tuple[int, int]]:
        weights = self.current().pair_weights()[:ALL, :ALL]
        return [
            divmod(n, weights.shape[1])
            for n in np.argsort(-weights, axis=None, kind="stable").tolist()
        ]

    def action_move(self, down: int, right: int) -> None:
        if self.ranking:
            order, (layer, head) = self.ranked(), self.place(self.current())
            rank = order.index((layer, head)) + down + right if (layer, head) in order else 0
            best = order[min(max(rank, 0), len(order) - 1)]
            down, right = best[0] - layer, best[1] - head
        super().action_move(down, right)

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        weights = session.pair_weights()
        scale = scale_for(
            Extent(float(weights[:ALL, :ALL].max())), self.render_options, screen.theme
        )
        self.border_title = "heads, ranked" if self.ranking else "layers ↓ heads →"
        result = session.result
        if result.view == "rollout":  # which single heads don't have
            self.border_title = "heads, by raw weight"
        query = cut(captions.labels(result, result.queries)[session.query], 6)
        key = cut(captions.labels(result, result.keys)[session.key], 6)
        self.border_subtitle = Text(f"{query} → {key} 0–{formatting.short(scale.top)}")
        if self.ranking:
            return self._list(session, screen, scale)

        self.rows = window(
            session.layer + 1, session.layers + 1, self.size.height - 1, self.rows.start
        )
        self.columns = window(
            session.head + 1, session.heads + 1, (screen.width - 4) // 2, self.columns.start
        )
        layers, heads = ([n - 1 for n in span] for span in (self.rows, self.columns))
        header = [Segment("    ")]
        for head in heads:  # there is room for every second number
            number = "" if head % 2 else str(head)
            text = "∗" if head == ALL else number
            header.append(Segment(text.ljust(2), POINTED if head == session.head else DIM))

        levels = scale.levels(weights)
        lines = [header]
        for layer in layers:
            name = "all" if layer == ALL else layer
            lines.append([Segment(f"{name:>3} ", POINTED if layer == session.layer else DIM)])
            for head in heads:
                text = "· " if ALL in (layer, head) else "  "
                style = screen.fill(scale, int(levels[layer, head]))
                if (layer, head) == self.place(session):
                    text, style = "[]", CHOSEN
                lines[-1].append(Segment(text, spot(layer, head) + style))
        return lines

    def _list(self, session: Session, screen: Screen, scale: Scale) -> list[Line]:
        order, weights, chosen = self.ranked(), session.pair_weights(), self.place(session)
        self.rows = window(
            order.index(chosen) if chosen in order else 0,
            len(order),
            self.size.height,
            self.rows.start,
        )
        lines = []
        for rank in self.rows:
            (layer, head), weight = order[rank], weights[order[rank]]
            click, fill = spot(layer, head), screen.fill(scale, int(scale.levels(weight)))
            name = Segment(
                f"{layer}.{head}".center(7), click + (CHOSEN if order[rank] == chosen else BOLD)
            )
            lines.append(
                [Segment(f"{rank + 1:>3} ", DIM), name, Segment(f" {weight:.3f} ", click + fill)]
            )
        return lines
