"""Write tests/tiny/gradients.npz: torch's gradient for the embedding table of each tiny checkpoint.

python -m tests.reference.make_gradients
"""

import numpy as np

from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.options import InputOptions
from tests.internals import load
from tests.reference import peer
from tests.reference.recipes import RECIPES, TARGET, TEXT
from tests.reference.task_cases import TINY, seeded


def gradient(name):
    """Of the final states times fixed random numbers. Only the rows of the text's tokens count."""
    ours, model = load(str(TINY / name)), peer.load(TINY / name)
    passage = prepare_input(ours, TEXT, InputOptions(target=TARGET if ours.sizes.decoder else None))
    states = peer.run.__wrapped__(model, passage).last_hidden_state[0]
    (states * states.new_tensor(seeded("direction", states.shape))).sum().backward()
    return model.get_input_embeddings().weight.grad.numpy()[np.unique(passage.tokens.ids)]


if __name__ == "__main__":
    np.savez_compressed(TINY / "gradients.npz", **{name: gradient(name) for name in RECIPES})
