"""Task heads: the layers that turn a network's final states into logits.

They are recognised by their tensors' names, so a task is only offered if its head was saved.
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
"""Which state a classifier reads. `last` is the last token that isn't padding; `end` is EOS."""


class TaskHeads:
    """Each method returns a function from [tokens, width] to logits, or None if it wasn't saved."""

    def __init__(self, network: Network, w: Weights, config: Config) -> None:
        self._network, self._w, self._config = network, w, config
        self._root = Weights(w.model, w.tensors)
        self._classes = str(config.get("architectures", ""))
        self._model_type = config.get("model_type")

    def sequence_classifier(self) -> "Classifier | None":
        if not self._architecture_allows("SequenceClassification"):
            return None
        if self._has("classification_head.out_proj"):
            return Classifier("end", self._two_layers("classification_head.dense", "out_proj"))
        if self._has("classifier.out_proj"):
            activate: Transform = ops.gelu if self._model_type == "electra" else np.tanh
            return Classifier("first", self._two_layers("classifier.dense", "out_proj", activate))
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
            return Classifier(place, _chain(*self._modernbert_transform(), last))
        if self._model_type == "deberta-v2" and self._has("pooler.dense"):
            activate = activation_or_tanh(
                self._config, self._config.get("pooler_hidden_act", "gelu")
            )
            return Classifier("first", _chain(self._linear("pooler.dense"), activate, last))
        for pooler in ("pooler.dense", "pooler"):
            if f"{pooler}.weight" in self._w:
                return Classifier("first", _chain(Linear(self._w / pooler), np.tanh, last))
        return None

    def token_classifier(self) -> Transform | None:
        if self._has("discriminator_predictions.dense") and self._architecture_allows(
            "PreTraining"
        ):
            head = self._root / "discriminator_predictions"
            steps = Linear(head / "dense"), self._activation(), Linear(head / "dense_prediction")
            return Discriminator(_chain(*steps))
        return (
            self._per_token("classifier", "score")
            if self._architecture_allows("TokenClass")
            else None
        )

    def span_head(self) -> Transform | None:
        """Two logits for each token: that the answer starts there, and that it ends there."""
        if "QuestionAnswering" in self._classes:
            return self._per_token("qa_outputs", "classifier")
        return self._per_token("qa_outputs")

    def masked_lm_head(self) -> Transform | None:
        config = self._config
        eps = config.number("layer_norm_eps", 1e-7 if self._model_type == "deberta-v2" else 1e-12)
        if self._has("cls.predictions.transform.dense"):
            head = self._root / "cls.predictions"
            last = self._vocabulary(head / "decoder", head)
            return _chain(_transform(head / "transform", self._activation(), eps), last)
        if self._has("predictions.dense"):
            head = self._root / "predictions"
            last = self._vocabulary(head / "decoder", head)
            return _chain(_transform(head, self._activation(), eps), last)
        if self._has("generator_predictions.dense"):
            last = self._vocabulary(self._root / "generator_lm_head")
            return _chain(_transform(self._root / "generator_predictions", ops.gelu, eps), last)
        # As in transformers, these count only where the config asks for them.
        if self._has("lm_predictions.lm_head.dense") and not config.get("legacy", True):
            head = self._root / "lm_predictions.lm_head"
            table = Linear(self._w.tied(self._network.table))
            return _chain(
                _transform(head, self._activation(), eps), table, lambda y: y + head["bias"]
            )
        if self._has("lm_head.dense"):
            head = self._root / "lm_head"
            first = Linear(head / "dense"), ops.gelu, _norm(head / "layer_norm", eps)
            return _chain(*first, self._vocabulary(head / "decoder", head))
        if self._has("vocab_transform"):
            activate = activation(config, config.get("activation", "gelu"))
            norm = _norm(self._root / "vocab_layer_norm", 1e-12)
            last = self._vocabulary(self._root / "vocab_projector")
            return _chain(self._linear("vocab_transform"), activate, norm, last)
        if self._has("head.dense") and not self._has("classifier"):
            return _chain(*self._modernbert_transform(), self._vocabulary(self._root / "decoder"))
        if self._model_type == "bart":  # its decoder rewrites the text with the masks filled
            return self.lm_head()
        return None

    def lm_head(self) -> Transform | None:
        """Tied embeddings don't count as a head once they were fine-tuned for another task."""
        network = self._network
        if network.sizes.form == "encoder" or "Encoder" in self._classes:
            return None
        is_tied = network.tied and not has_classifier(self._w)
        is_causal = network.causal or network.sizes.form == "encoder-decoder"
        is_saved = "lm_head.weight" in self._root.beside("lm_head.weight") or self._has("embed_out")
        if is_causal and (is_tied or is_saved):
            return lambda states: network.logits(self._w, states)
        return None

    def _architecture_allows(self, kind: str) -> bool:
        """Sequence and token classifiers have the same tensors, so `architectures` decides."""
        return kind in self._classes or "For" not in self._classes

    def _has(self, name: str) -> bool:
        return f"{name}.weight" in self._root

    def _linear(self, name: str) -> Transform:
        return Linear(self._root / name)

    def _activation(self) -> Transform:
        """The activation that the network's own layers have."""
        default = {"albert": "gelu_new", "nomic_bert": "silu"}.get(self._model_type, "gelu")
        return activation(self._config, self._config.get("hidden_act", default))

    def _two_layers(self, first: str, last: str, activate: Transform = np.tanh) -> Transform:
        module, _, _ = first.rpartition(".")
        return _chain(self._linear(first), activate, self._linear(f"{module}.{last}"))

    def _per_token(self, *names: str) -> Transform | None:
        for name in filter(self._has, names):
            before = self._modernbert_transform() if self._has("head.dense") else ()
            return _chain(*before, self._linear(name))
        return None

    def _modernbert_transform(self) -> tuple[Transform, ...]:
        """ModernBERT puts the same three steps before every task."""
        config = self._config
        activate = activation(config, config.get("classifier_activation", "gelu"))
        norm = _norm(self._root / "head.norm", config.number("norm_eps", 1e-5))
        return self._linear("head.dense"), activate, norm

    def _vocabulary(self, own: Weights, outer: Weights | None = None) -> Transform:
        """The projection to the vocabulary. A tied weight or bias is saved under only one name."""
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
    """ELECTRA gives the log-odds that a token was replaced. A leading 0 makes that two logits."""

    odds: Transform
    labels = ("original", "replaced")

    def __call__(self, states: Array) -> Array:
        return np.pad(self.odds(states), ((0, 0), (1, 0)))


def _transform(w: Weights, activate: Transform, eps: float) -> Transform:
    norm = w / ("layer_norm" if "layer_norm.weight" in w else "LayerNorm")
    return _chain(Linear(w / "dense"), activate, _norm(norm, eps))


def _norm(w: Weights, eps: float) -> Transform:
    return lambda states: layer_norm(w, states, eps)


def _chain(*steps: Transform) -> Transform:
    def apply(states: Array) -> Array:
        for step in steps:
            states = step(states)
        return states

    return apply
