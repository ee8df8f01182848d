"""The few layers on top of a network that turn its last states into an answer.

They are known by the names of their tensors, so a task is never offered that wasn't saved.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.layers import Linear, layer_norm
from sdpa_cli.models.network import Network, activation, activation_or_tanh, has_classifier
from sdpa_cli.types import Array

Transform = Callable[[Array], Array]

Place = Literal["first", "mean", "last", "end"]
"""Where a text's class is read: `last` is its last token but padding, `end` its end token."""


class TaskLayers:
    """Each method gives the function from [tokens, width] to logits, or None if there is none."""

    def __init__(self, network: Network, w: Weights, config: Config) -> None:
        self._network, self._w, self._config = network, w, config
        self._top = Weights(w.model, w.tensors)
        self._classes = str(config.get("architectures", ""))
        self._family = config.get("model_type")

    def of_sequence(self) -> "Classifier | None":
        if not self._may_be("SequenceClassification"):
            return None
        if self._has("classification_head.out_proj"):
            return Classifier("end", self._two("classification_head.dense", "out_proj"))
        if self._has("classifier.out_proj"):
            bend: Transform = ops.gelu if self._family == "electra" else np.tanh
            return Classifier("first", self._two("classifier.dense", "out_proj", bend))
        if self._has("score"):
            return Classifier("last", self._linear("score"))
        if not self._has("classifier"):
            return None
        last = self._linear("classifier")
        if self._has("pre_classifier"):
            return Classifier("first", _chain(self._linear("pre_classifier"), ops.relu, last))
        if self._has("head.dense"):
            self._config.expect("classifier_pooling", "cls", "mean")
            place: Place = "mean" if self._config.get("classifier_pooling") == "mean" else "first"
            return Classifier(place, _chain(*self._modern_head(), last))
        if self._family == "deberta-v2" and self._has("pooler.dense"):
            bend = activation_or_tanh(self._config, self._config.get("pooler_hidden_act", "gelu"))
            return Classifier("first", _chain(self._linear("pooler.dense"), bend, last))
        for pooler in ("pooler.dense", "pooler"):
            if f"{pooler}.weight" in self._w:
                return Classifier("first", _chain(Linear(self._w / pooler), np.tanh, last))
        return None

    def of_tokens(self) -> Transform | None:
        if self._has("discriminator_predictions.dense") and self._may_be("PreTraining"):
            head = self._top / "discriminator_predictions"
            steps = Linear(head / "dense"), self._bend(), Linear(head / "dense_prediction")
            return Discriminator(_chain(*steps))
        return self._per_token("classifier", "score") if self._may_be("TokenClass") else None

    def of_span(self) -> Transform | None:
        """Two logits for each token: that the answer starts there, and that it ends there."""
        if "QuestionAnswering" in self._classes:
            return self._per_token("qa_outputs", "classifier")
        return self._per_token("qa_outputs")

    def of_mask(self) -> Transform | None:
        config = self._config
        eps = config.number("layer_norm_eps", 1e-7 if self._family == "deberta-v2" else 1e-12)
        if self._has("cls.predictions.transform.dense"):
            head = self._top / "cls.predictions"
            last = self._vocabulary(head / "decoder", head)
            return _chain(_transform(head / "transform", self._bend(), eps), last)
        if self._has("predictions.dense"):
            head = self._top / "predictions"
            last = self._vocabulary(head / "decoder", head)
            return _chain(_transform(head, self._bend(), eps), last)
        if self._has("generator_predictions.dense"):
            last = self._vocabulary(self._top / "generator_lm_head")
            return _chain(_transform(self._top / "generator_predictions", ops.gelu, eps), last)
        # As in transformers, these count only where the config asks for them.
        if self._has("lm_predictions.lm_head.dense") and not config.get("legacy", True):
            head = self._top / "lm_predictions.lm_head"
            table = Linear(self._w.tied(self._network.table))
            return _chain(_transform(head, self._bend(), eps), table, lambda y: y + head["bias"])
        if self._has("lm_head.dense"):
            head = self._top / "lm_head"
            first = Linear(head / "dense"), ops.gelu, _norm(head / "layer_norm", eps)
            return _chain(*first, self._vocabulary(head / "decoder", head))
        if self._has("vocab_transform"):
            bend = activation(config, config.get("activation", "gelu"))
            norm = _norm(self._top / "vocab_layer_norm", 1e-12)
            last = self._vocabulary(self._top / "vocab_projector")
            return _chain(self._linear("vocab_transform"), bend, norm, last)
        if self._has("head.dense") and not self._has("classifier"):
            return _chain(*self._modern_head(), self._vocabulary(self._top / "decoder"))
        if self._family == "bart":  # it writes the text again, with its masks filled
            return self.of_next()
        return None

    def of_next(self) -> Transform | None:
        """Embeddings that were trained on for another task no longer score the next token."""
        network = self._network
        if network.sizes.form == "encoder" or "Encoder" in self._classes:
            return None
        is_tied = network.tied and not has_classifier(self._w)
        looks_back = network.causal or network.sizes.form == "encoder-decoder"
        if looks_back and (is_tied or self._has("lm_head") or self._has("embed_out")):
            return lambda states: network.logits(self._w, states)
        return None

    def _may_be(self, kind: str) -> bool:
        """A class of texts and a class of tokens have the same tensors, so the config decides."""
        return kind in self._classes or "For" not in self._classes

    def _has(self, name: str) -> bool:
        return f"{name}.weight" in self._top

    def _linear(self, name: str) -> Transform:
        return Linear(self._top / name)

    def _bend(self) -> Transform:
        """The activation that the network's own layers have."""
        usual = "gelu_new" if self._family == "albert" else "gelu"
        return activation(self._config, self._config.get("hidden_act", usual))

    def _two(self, first: str, last: str, bend: Transform = np.tanh) -> Transform:
        module, _, _ = first.rpartition(".")
        return _chain(self._linear(first), bend, self._linear(f"{module}.{last}"))

    def _per_token(self, *names: str) -> Transform | None:
        for name in filter(self._has, names):
            before = self._modern_head() if self._has("head.dense") else ()
            return _chain(*before, self._linear(name))
        return None

    def _modern_head(self) -> tuple[Transform, ...]:
        """ModernBERT puts the same three steps before every task."""
        config = self._config
        bend = activation(config, config.get("classifier_activation", "gelu"))
        norm = _norm(self._top / "head.norm", config.number("norm_eps", 1e-5))
        return self._linear("head.dense"), bend, norm

    def _vocabulary(self, own: Weights, outer: Weights | None = None) -> Transform:
        """A logit for each token. What is tied to another tensor is saved under one name only."""
        is_tied = "weight" not in own and self._config.get("tie_word_embeddings", True)
        if not is_tied and "bias" in own:
            return Linear(own)
        matrix = Linear(self._w.tied(self._network.table) if is_tied else own)
        bias = own.get("bias") if "bias" in own or outer is None else outer.get("bias")
        return matrix if bias is None else lambda states: matrix(states) + bias


class Classifier(NamedTuple):
    place: Place
    logits: Transform


@dataclass(frozen=True)
class Discriminator:
    """ELECTRA gives the log-odds that a token was replaced. Against a 0, they are two logits."""

    odds: Transform
    labels = ("original", "replaced")

    def __call__(self, states: Array) -> Array:
        return np.pad(self.odds(states), ((0, 0), (1, 0)))


def _transform(w: Weights, bend: Transform, eps: float) -> Transform:
    return _chain(Linear(w / "dense"), bend, _norm(w / "LayerNorm", eps))


def _norm(w: Weights, eps: float) -> Transform:
    return lambda states: layer_norm(w, states, eps)


def _chain(*steps: Transform) -> Transform:
    def through(states: Array) -> Array:
        for step in steps:
            states = step(states)
        return states

    return through
