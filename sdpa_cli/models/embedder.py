"""Sentence embeddings: the pooling and dense layers that sentence-transformers' files name."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.resolve import fetch_optional
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import FetchError, Listener, ModelError
from sdpa_cli.models.layers import Linear
from sdpa_cli.ops import scalar
from sdpa_cli.types import Array

POOLS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / np.sqrt(len(states)),
    "weightedmean": lambda states: (n := np.arange(1, len(states) + 1)) / n.sum() @ states,
    "lasttoken": lambda states: states[-1],
}
"""From [tokens, width] to [width]. Where several are chosen, they are joined in this order."""

SIMILARITIES: dict[str, Callable[[Array, Array], float]] = {
    "cosine": lambda a, b: scalar(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-300)),
    "dot": lambda a, b: scalar(a @ b),
    "euclidean": lambda a, b: -scalar(np.linalg.norm(a - b)),
    "manhattan": lambda a, b: -scalar(np.abs(a - b).sum()),
}

# Older files have a flag for each pooling mode.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_SETFIT_FILES = ("config_setfit.json", "model_head.pkl")


def is_embedder(folder: Folder, listener: Listener) -> bool:
    """Whether the model's modules.json lists a pooling step, or its GGUF file names one."""
    if folder.path.is_file():
        return bool(folder.config().get("pooling_mode"))
    if not _file(folder, names.MODULES, listener).is_file():
        return False
    return any(kind == "Pooling" for kind, _ in _modules(folder))


def is_setfit(folder: Folder, listener: Listener) -> bool:
    """Whether SetFit has saved a classifier beside the embedding model."""
    fetch_optional(folder, _SETFIT_FILES, listener)
    return any(map(folder.has, _SETFIT_FILES))


class Embedder:
    def __init__(self, folder: Folder, listener: Listener) -> None:
        self.pools: list[str] = []
        self._steps: list[Callable[[Array], Array]] = []
        # These two only add checks, so the model runs even if they can't be fetched.
        fetch_optional(folder, [names.EMBEDDER, names.PROMPTS], listener)
        settings = Config(folder.model, read_json(folder.path / names.EMBEDDER))
        _check_transformer_settings(settings)
        self.longest: int | None = settings.get("max_seq_length")
        whole = Config(folder.model, read_json(folder.path / names.PROMPTS))
        whole.expect("model_type", "SentenceTransformer", "CrossEncoder")
        self.is_cross_encoder = whole.get("model_type") == "CrossEncoder"
        whole.expect("similarity_fn_name", *SIMILARITIES)
        self.similarity: str = whole.get("similarity_fn_name", "cosine")
        prompts = whole.section("prompts").values
        self.prompts = {name: text for name, text in prompts.items() if text and type(text) is str}
        self.prompt = self.prompts.get(str(whole.get("default_prompt_name")), "")
        self.pools_prompt = True  # a prompt's tokens count in the vector like any others
        dimensions = whole.optional("truncate_dim")
        self._dimensions = int(dimensions) if dimensions else None

        if folder.path.is_file():
            self.pools = _pools(folder.config())
            return
        for kind, path in _modules(folder):
            if kind == "Pooling":
                config = read_json(_file(folder, f"{path}/config.json", listener))
                self.pools = _pools(Config(folder.model, config))
                self.pools_prompt = bool(config.get("include_prompt", True))
            elif kind == "Dense":
                self._steps.append(_dense(folder, path, listener))
            elif kind == "Normalize":
                self._steps.append(lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True))
            elif kind != "Transformer":
                settings.refuse(f"the sentence-transformers module {kind}")
        if not self.pools:
            raise ModelError(
                f"{folder.model} doesn't say how its tokens are pooled. Copy its {names.POOLING} "
                "there, or save it again with sentence-transformers."
            )

    def vector(self, states: Array) -> Array:
        """A text's final states, [tokens, width] → its embedding, in float64."""
        pooled = np.concatenate([POOLS[name](states) for name in self.pools]).astype(np.float32)
        vector: Array = self.project(pooled[None])[0, : self._dimensions]
        return vector.astype(float)

    def project(self, pooled: Array) -> Array:
        """The modules that follow the pooling, on [texts, width]."""
        for step in self._steps:
            pooled = step(pooled)
        return pooled


def _check_transformer_settings(settings: Config) -> None:
    """Refuse those that change the tokens, or the states that are pooled."""
    settings.expect("do_lower_case", False)
    settings.expect("transformer_task", "feature-extraction")
    settings.expect("module_output_name", "token_embeddings")
    modalities = settings.section("modality_config")
    modalities.section("text").expect("method_output_name", "last_hidden_state")
    if modalities.get("message"):
        settings.refuse("a chat template around each text (modality_config.message)")
    for key in ("processing_kwargs", "query_expansion", "query_length", "document_length"):
        if settings.get(key):
            settings.refuse(f"the sentence-transformers setting {key}")


def _file(folder: Folder, name: str, listener: Listener) -> Path:
    """The path of a file, which is fetched if the cache lacks it."""
    if fetch_optional(folder, [name], listener):
        raise FetchError(
            f"The cache lacks the {name} of {folder.model}, and the Hub can't be asked for it.",
            "Run this once with a connection, and without HF_HUB_OFFLINE.",
        )
    return folder.path / name


def _modules(folder: Folder) -> list[tuple[str, str]]:
    """The class and the folder of each step, in order."""
    path = folder.path / names.MODULES
    try:
        modules = [(m["type"].rpartition(".")[2], m["path"]) for m in json.loads(path.read_bytes())]
        if any(Path(place).name != place or place == ".." for _, place in modules):
            raise ValueError("a module lies outside its folder")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as problem:
        raise ModelError(f"{path} can't be read ({problem}). Fetch or save it again.") from problem
    return modules


def _pools(config: Config) -> list[str]:
    chosen = config.get("pooling_mode") or [
        n for n, key in _POOLING_FLAGS.items() if config.get(key)
    ]
    pools = [str(name) for name in (chosen if isinstance(chosen, list) else [chosen])]
    for name in pools:
        if name not in POOLS:
            config.refuse(f"the pooling {name}")
    return pools


def _dense(folder: Folder, path: str, listener: Listener) -> Callable[[Array], Array]:
    config = Config(folder.model, read_json(_file(folder, f"{path}/config.json", listener)))
    config.expect("use_residual", False)
    config.expect("module_input_name", "sentence_embedding")
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        config.refuse(f"the activation {activation}")
    file = _file(folder, f"{path}/{names.WEIGHTS}", listener)
    if not file.is_file():
        pickled = _file(folder, f"{path}/{names.PICKLES[0]}", listener)
        file = pickled if pickled.is_file() else file
    linear = Linear(Weights.open(folder.model, [file]) / "linear")

    return (lambda x: np.tanh(linear(x))) if activation == "Tanh" else linear
