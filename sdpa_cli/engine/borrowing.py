"""Does a tokenizer from another folder fit the model? Only its size and its origin can tell."""

from sdpa_cli.checkpoint.parts import Checkpoint
from sdpa_cli.errors import ModelError, Notice
from sdpa_cli.text.tokenizer import Tokenizer

SPARE_SHARE, SPARE_ROWS = 0.02, 128  # a table is often padded to a round size
ADVICE = "Give --tokenizer the one that the model was trained with."


def check_fit(parts: Checkpoint, tokenizer: Tokenizer, rows: int) -> list[Notice]:
    """`rows` is the length of the model's embedding table."""
    whose, model = f"The tokenizer of {parts.tokens.model}", parts.named.model
    sizes = f"{whose} has {tokenizer.entries:,} tokens, and {model} has embeddings for {rows:,}."
    if tokenizer.size > rows:
        raise ModelError(f"{sizes} {ADVICE}")
    made_for, family = (
        c.get("model_type") for c in (parts.tokenizer_origin(), parts.base.config())
    )
    # The base's own tokenizer is checked only if an adapter has added rows, most likely for tokens.
    spare = 0 if parts.tokens == parts.base else max(SPARE_SHARE * rows, SPARE_ROWS)
    if rows - tokenizer.entries > spare:
        doubt = sizes
    elif made_for != family and parts.tokenizer_origin().get("vocab_size") != rows:
        doubt = f"{whose} is for the type {made_for}, and {model} ({family}) has other embeddings."
    else:
        return []
    text = f"{doubt} If they don't belong together, these results mean nothing. {ADVICE}"
    return [Notice("tokenizer-misfit", text, general=True)]
