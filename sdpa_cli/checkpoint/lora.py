"""Apply a LoRA adapter from PEFT to its base model (Hu et al. 2021, arXiv:2106.09685).

A layer's matrix W [out, in] becomes W + up @ down, with up [out, rank] and down [rank, in]. The
factors are stored beside W as `lora_up` and `lora_down` (already scaled), and the code that reads W
adds their contribution. No matrix is merged or copied.
"""

import json
import re
from typing import NoReturn

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.tensors import Stored
from sdpa_cli.checkpoint.weights import Weights, upcast
from sdpa_cli.errors import ModelError

# The keys of adapter_config.json. Any other key that is switched on is refused, so that a feature
# which PEFT adds later can't give wrong results.
_IMPLEMENTED = """
    peft_type task_type auto_mapping base_model_name_or_path revision r lora_alpha use_rslora
    rank_pattern alpha_pattern modules_to_save init_lora_weights""".split()
_IMPLIED_BY_TENSORS = """
    target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out bias
    lora_bias ensure_weight_tying""".split()
_NO_EFFECT = """
    peft_version inference_mode lora_dropout merge_weights runtime_config megatron_core
    qalora_group_size eva_config loftq_config corda_config astra_config lora_ga_config""".split()

# PiSSA, OLoRA, CorDA and LoftQ also change the base's weights, and the adapter doesn't store that.
_SUPPORTED_INITS = (True, False, "gaussian", "eva", "orthogonal")

# For each task_type, the suffix of the model's class in transformers.
_CLASS_SUFFIXES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "CAUSAL_LM": "ForCausalLM",
    "SEQ_2_SEQ_LM": "ForConditionalGeneration",
    "FEATURE_EXTRACTION": "Model",
}

_FACTOR = re.compile(r"(.+)\.lora_(A\.weight|B\.weight|B\.bias|embedding_A|embedding_B)")
_PEFT_WRAPPER = re.compile(
    r"^base_model\.model\.|(?<=\.)(base_layer|modules_to_save(\.default)?)\."
)
# Tensors that no text passes through: the image side of Gemma 3 and Mistral 3, which
# target_modules="all-linear" also adapts, and the untrained originals of modules_to_save.
_UNUSED = re.compile(r"(^|\.)(vision_tower|multi_modal_projector|original_module)\.")
# The layers that give logits over the vocabulary. A file omits one that is tied to the embeddings.
_LM_HEAD = re.compile(
    r"lm_head|embed_out|vocab_projector|generator_lm_head|((cls\.)?predictions\.|lm_head\.)?decoder"
)
# The layers of a task head, which the base may lack.
_TASK_HEAD = re.compile(
    r"(classifier|pre_classifier|classification_head|score|qa_outputs|head|(.+\.)?pooler)"
    r"(\.(dense|out_proj|norm))?"
)
# What a model with a task head may call its backbone, besides its model_type.
_BACKBONES = ("model", "language_model", "transformer", "roberta", "deberta")
_LEGACY_NORM_NAMES = {"weight": "gamma", "bias": "beta"}


class Adapter:
    """A validated adapter_config.json. No weights are read, so a refusal costs no download."""

    def __init__(self, folder: Folder) -> None:
        config = Config(folder.model, read_json(folder.path / names.ADAPTER), file=names.ADAPTER)
        self.folder, self._config = folder, config
        self._check_supported()
        self.base = str(config.get("base_model_name_or_path", ""))
        self.base_revision = str(config.get("revision", "")) or None
        self.rank = config.count("r", 8)
        self.use_rslora = bool(config.get("use_rslora"))
        base_class = config.section("auto_mapping").get("base_model_class", "")
        self.architecture = _CLASS_SUFFIXES.get(config.get("task_type"), str(base_class))
        self.modules_to_save = config.get("modules_to_save", [])
        if not isinstance(self.modules_to_save, list):
            self.refuse("has a modules_to_save that isn't a list")

    def rank_and_scale(self, layer: str) -> tuple[int, float]:
        """A layer's rank r, and the scale of its update: α / r, or α / √r for rsLoRA."""
        ranks, key = self._match_pattern("rank_pattern", layer)
        rank = ranks.count(key) if key else self.rank
        alphas, key = self._match_pattern("alpha_pattern", layer)
        alpha = alphas.number(key) if key else self._config.number("lora_alpha", 8)
        return rank, float(alpha / rank ** (0.5 if self.use_rslora else 1))

    def refuse(self, reason: str) -> NoReturn:
        raise ModelError(
            f"The adapter {self.folder.model} {reason}. sdpa applies plain LoRA and rsLoRA. Where "
            "PEFT can merge it, save the result of merge_and_unload() and give that to -m."
        )

    def _check_supported(self) -> None:
        config = self._config
        if (kind := config.get("peft_type", "unnamed")) != "LORA":
            self.refuse(f"is of the kind {kind}")
        if config.get("use_dora"):
            self.refuse("is a DoRA adapter (use_dora)")
        if (init := config.get("init_lora_weights", True)) not in _SUPPORTED_INITS:
            self.refuse(f"has init_lora_weights = {json.dumps(init)}, which may change its base")
        if (task := config.get("task_type")) not in (None, *_CLASS_SUFFIXES):
            self.refuse(f"has the task_type {task}")
        for key, value in config.values.items():
            if value and key not in (*_IMPLEMENTED, *_IMPLIED_BY_TENSORS, *_NO_EFFECT):
                self.refuse(f"needs {key}")

    def _match_pattern(self, setting: str, layer: str) -> tuple[Config, str | None]:
        """A table of regexes, and its first key that matches the end of the layer's name."""
        patterns = self._config.section(setting)
        try:
            keys = [key for key in patterns.values if re.fullmatch(rf"(.*\.)?({key})", layer)]
        except re.error as error:
            self.refuse(f"has a {setting} that can't be read ({error})")
        return patterns, keys[0] if keys else None


class AdaptedWeights:
    """Puts each tensor of an adapter among those of its base, or refuses the adapter.

    `base` has the backbone's prefix, and `embeddings` is the name of its token embeddings.
    """

    def __init__(
        self,
        base: Weights,
        adapter: Adapter,
        model_type: str,
        embeddings: str,
        is_tied: bool,
        is_encoder_decoder: bool,
    ) -> None:
        self._base, self._adapter, self._model_type = base, adapter, model_type
        self._embeddings = base.prefix + embeddings
        self._is_tied, self._is_encoder_decoder = is_tied, is_encoder_decoder
        self._tensors = dict(base.tensors)
        self._result = Weights(base.model, self._tensors)  # a view of `_tensors` by full name

    def build(self) -> Weights:
        """The base's weights with the adapter applied, under the same prefix."""
        folder = self._adapter.folder
        file = Weights.open(folder.model, [folder.path / folder.adapter_file()])
        if not any(map(_FACTOR.fullmatch, file.tensors)):
            self._adapter.refuse("holds no LoRA matrices")
        factors: dict[str, dict[str, Stored]] = {}
        for key in file.tensors:
            name = _PEFT_WRAPPER.sub("", key)
            if _UNUSED.search(name):
                continue
            if match := _FACTOR.fullmatch(name):
                factors.setdefault(match[1], {})[match[2]] = file.stored(key)
            else:
                self._replace_tensor(name, file.stored(key))
        for layer, tensors in factors.items():
            self._add_factors(layer, tensors)
        return Weights(folder.model, self._tensors, self._base.prefix)

    def _replace_tensor(self, name: str, tensor: Stored) -> None:
        """Use a fully trained tensor: a bias, a classifier, or a resized embedding table."""
        layer, _, kind = name.rpartition(".")
        target = self._name_in_base(layer)
        if f"{target}.gamma" in self._result:
            kind = _LEGACY_NORM_NAMES.get(kind, kind)
        is_head = _TASK_HEAD.fullmatch(target) or _LM_HEAD.fullmatch(target)
        if not (is_head and kind in ("weight", "bias")):
            if f"{target}.{kind}" not in self._result:
                self._reject_base(f"has {name}, and there is no such tensor")
            expected = self._result.stored(f"{target}.{kind}").shape
            first_axis = 1 if target == self._embeddings else 0  # the vocabulary may have grown
            if tensor.shape[first_axis:] != expected[first_axis:]:
                self._reject_base(f"has a {name} of {tensor.shape}, where {expected} is needed")
        is_copy = any(f"{module}." in f"{layer}." for module in self._adapter.modules_to_save)
        if target == self._embeddings and is_copy:
            self._untie_embeddings()
        self._tensors[f"{target}.{kind}"] = tensor

    def _add_factors(self, layer: str, factors: dict[str, Stored]) -> None:
        target, lora_bias = self._name_in_base(layer), factors.pop("B.bias", None)
        if set(factors) == {"A.weight", "B.weight"}:
            up, down = factors["B.weight"], factors["A.weight"]
        elif set(factors) == {"embedding_A", "embedding_B"}:  # an embedding table is [in, out]
            up, down = factors["embedding_A"].T, factors["embedding_B"].T
        else:
            self._adapter.refuse(f"lacks one of the two matrices of {layer}")
        rank, scale = self._adapter.rank_and_scale(layer)
        if not up.shape[1:] == down.shape[:-1] == (rank,):
            self._adapter.refuse(f"says that {layer} has rank {rank}, which its matrices don't")

        if target == self._embeddings:
            self._untie_embeddings()
        if f"{target}.weight" not in self._result:
            if _TASK_HEAD.fullmatch(target):
                return  # its random initial weights were never saved, so its task isn't offered
            if not (self._is_tied and _LM_HEAD.fullmatch(target)):
                self._reject_base(f"changes {layer}, and there is no such layer")
            self._tensors[f"{target}.weight"] = self._result.tied(self._embeddings).stored("weight")
        shape, expected = (len(up), down.shape[1]), self._result.stored(f"{target}.weight").shape
        if expected not in (shape, shape[::-1]):  # GPT-2 stores its matrices transposed
            self._reject_base(f"changes {layer} as a matrix of {shape}, and it is {expected}")
        self._tensors[f"{target}.lora_up"] = up
        self._tensors[f"{target}.lora_down"] = upcast(down) * scale
        if lora_bias is not None:
            if lora_bias.shape != (len(up),) or _LM_HEAD.fullmatch(target):
                self._adapter.refuse(f"has a lora_bias for {layer} that can't be applied")
            old, added = self._result.get(f"{target}.bias"), upcast(lora_bias) * scale
            self._tensors[f"{target}.bias"] = added if old is None else old + added

    def _name_in_base(self, layer: str) -> str:
        """The layer's full name in the base, which may have been saved with other prefixes."""
        if layer == "lm_head":
            return self._base.beside("lm_head.weight").prefix + layer
        inner = layer
        while not (f"{inner}.weight" in self._base or f"{inner}.gamma" in self._base):
            first, _, rest = inner.partition(".")
            if first not in (*_BACKBONES, self._model_type):
                return layer if inner == layer else self._base.prefix + inner
            inner = rest
        return self._base.prefix + inner

    def _untie_embeddings(self) -> None:
        """Keep the original table for a tied LM head, since PEFT changes only the input side.

        Where PEFT keeps the two tied, it saves tensors for the LM head too.
        """
        if self._is_encoder_decoder:  # the two stacks could then have different embeddings
            self._adapter.refuse("changes the token embeddings of an encoder-decoder")
        table = self._tensors[f"{self._embeddings}.weight"]
        self._tensors.setdefault(f"{self._embeddings}.as_output.weight", table)

    def _reject_base(self, reason: str) -> NoReturn:
        raise ModelError(
            f"The adapter {self._adapter.folder.model} doesn't fit {self._base.model}: it "
            f"{reason}. Give --base the model that it was trained on."
        )
