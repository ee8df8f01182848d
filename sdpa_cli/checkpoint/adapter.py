"""A PEFT adapter's adapter_config.json: which base it needs, and what it was trained for."""

import json
import re
from typing import NoReturn

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.errors import ModelError

# Any other setting that is switched on is refused, so one that PEFT adds later can't mislead.
_FOLLOWED = """
    peft_type task_type auto_mapping base_model_name_or_path revision r lora_alpha use_rslora
    rank_pattern alpha_pattern modules_to_save init_lora_weights""".split()
_SHOWN_BY_THE_TENSORS = """
    target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out bias
    lora_bias ensure_weight_tying""".split()
_WITHOUT_EFFECT = """
    peft_version inference_mode lora_dropout merge_weights runtime_config megatron_core
    qalora_group_size eva_config loftq_config corda_config astra_config lora_ga_config""".split()

# PiSSA, OLoRA, CorDA and LoftQ start by changing the base's weights, which the adapter lacks.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")

_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "CAUSAL_LM": "ForCausalLM",
    "SEQ_2_SEQ_LM": "ForConditionalGeneration",
    "FEATURE_EXTRACTION": "Model",
}
"""For each `task_type`, how the name of the model's class ends in transformers."""


class Adapter:
    """It reads no weights, so a refusal costs no download."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        settings = Config(folder.model, read_json(folder.path / names.ADAPTER), file=names.ADAPTER)
        self._settings = settings
        self._refuse_other_kinds()
        self.base = str(settings.get("base_model_name_or_path", ""))
        self.base_revision = str(settings.get("revision", "")) or None
        self.rank = settings.count("r", 8)
        self.is_stabilised = bool(settings.get("use_rslora"))
        trained_as = settings.section("auto_mapping").get("base_model_class", "")
        self.architecture = _CLASSES.get(settings.get("task_type"), str(trained_as))
        self._saved = settings.get("modules_to_save", [])
        if not isinstance(self._saved, list):
            self.refuse("has a modules_to_save that isn't a list")

    def rank_of(self, layer: str) -> int:
        ranks, key = self._pattern("rank_pattern", layer)
        return ranks.count(key) if key else self.rank

    def scale_of(self, layer: str) -> float:
        """What the update is multiplied by: α / r, or α / √r for rsLoRA."""
        alphas, key = self._pattern("alpha_pattern", layer)
        alpha = alphas.number(key) if key else self._settings.number("lora_alpha", 8)
        return float(alpha / self.rank_of(layer) ** (0.5 if self.is_stabilised else 1))

    def has_copy_of(self, layer: str) -> bool:
        """Whether it trained a copy of this layer, or of a module around it."""
        return any(f"{module}." in f"{layer}." for module in self._saved)

    def refuse(self, reason: str) -> NoReturn:
        raise ModelError(
            f"The adapter {self.folder.model} {reason}. sdpa applies plain LoRA and rsLoRA. Where "
            "PEFT can merge it, save the result of merge_and_unload() and give that to -m."
        )

    def _refuse_other_kinds(self) -> None:
        settings = self._settings
        if (kind := settings.get("peft_type", "unnamed")) != "LORA":
            self.refuse(f"is of the kind {kind}")
        if settings.get("use_dora"):
            self.refuse("is a DoRA adapter (use_dora)")
        if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
            self.refuse(f"has init_lora_weights = {json.dumps(start)}, which may change its base")
        if (task := settings.get("task_type")) not in (None, *_CLASSES):
            self.refuse(f"has the task_type {task}")
        for key, value in settings.values.items():
            if value and key not in (*_FOLLOWED, *_SHOWN_BY_THE_TENSORS, *_WITHOUT_EFFECT):
                self.refuse(f"needs {key}")

    def _pattern(self, setting: str, layer: str) -> tuple[Config, str | None]:
        """The first key wins that matches the end of the layer's name, from a dot on."""
        patterns = self._settings.section(setting)
        try:
            keys = [key for key in patterns.values if re.fullmatch(rf"(.*\.)?({key})", layer)]
        except re.error as problem:
            self.refuse(f"has a {setting} that can't be read ({problem})")
        return patterns, keys[0] if keys else None
