"""`why --each`: the sources of each piece of a reply.

A sentence's candidate sources are the units with the largest effects on it. They are cited only if
removing them together really does make the sentence much less likely. ContextCite (Cohen-Wang et
al. 2024) poses this task, but gets its effects from a Lasso.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.predict.task import Score, Target, joint_score
from sdpa_cli.options import Piece
from sdpa_cli.text.sentences import find_sentences
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Array, Span

# In log-odds. docs/why.md has the precision and recall that these give.
MIN_EFFECT = 1.5
MIN_SHARE = 0.4  # of the largest effect
MIN_DROP = 2.5  # for each source, when all are removed together
MAX_SOURCES = 5


class ReplyPiece(NamedTuple):
    label: str
    span: Span  # in the reply
    tokens: list[int]


def split_reply(target: Target, each: Piece | None) -> list[ReplyPiece]:
    """A token belongs to the piece that has its last visible character, or else to the next."""
    if each is None:
        return []
    text, reply = target.decoded, target.decoded.strip()
    lead = len(text) - len(text.lstrip())
    spans = (find_sentences if each == "sentence" else find_words)(reply) or [(0, len(reply))]
    pieces = [ReplyPiece(reply[start:end], (start, end), []) for start, end in spans]
    ends, end = [end for _, end in spans], 0
    for token, span in enumerate(target.decoded_spans):
        start, end = span or (end, end)
        visible = text[start:end].rstrip()
        last = start + len(visible) - 1 if visible else end
        pieces[min(bisect_right(ends, last - lead), len(pieces) - 1)].tokens.append(token)
    return [piece for piece in pieces if piece.tokens]


def by_piece(score: Score, pieces: Sequence[ReplyPiece]) -> Score:
    """Replace the log-odds of each token, in `parts`, by those of each piece."""
    odds = score.parts or [score.score]
    parts = [joint_score([odds[token] for token in piece.tokens], None).score for piece in pieces]
    return score._replace(parts=parts)


def candidates(effects: Array) -> list[int]:
    """The units that may support a piece, the strongest first."""
    ranked = np.argsort(-effects, kind="stable")[:MAX_SOURCES].tolist()
    return [unit for unit in ranked if effects[unit] >= max(MIN_EFFECT, MIN_SHARE * effects.max())]
