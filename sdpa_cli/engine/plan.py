"""Check what was asked against the model, once, before any text is read."""

from dataclasses import dataclass

import numpy as np

from sdpa_cli.engine.indices import Heads, chosen_heads, names_pairs
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.reducer import Reducer
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.options import InputOptions, Selection
from sdpa_cli.text.encode import check
from sdpa_cli.types import Kind, Mask

# Settings with which transformers picks other tokens even without sampling, and their idle values.
_STEERING = {
    "num_beams": 1,
    "repetition_penalty": 1,
    "encoder_repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "guidance_scale": 1,
    "sequence_bias": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "exponential_decay_length_penalty": None,
    "stop_strings": None,
}


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    input_options: InputOptions
    selection: Selection
    kind: Kind
    chosen: Heads
    notices: list[Notice]

    @property
    def layers(self) -> list[int]:
        return list(self.chosen)

    @property
    def heads(self) -> list[int]:
        """Those that are chosen in any layer."""
        return sorted({head for own in self.chosen.values() for head in own})

    @property
    def every_head(self) -> list[tuple[int, int]]:
        return [(layer, head) for layer, own in self.chosen.items() for head in own]

    @property
    def pairs(self) -> list[tuple[int, int]] | None:
        """The chosen heads, unless they are each of `heads` in each of `layers`."""
        every = self.every_head
        return every if len(every) < len(self.chosen) * len(self.heads) else None

    @property
    def is_chosen(self) -> Mask:
        """[layers, heads]"""
        heads = self.heads
        return np.array([np.isin(heads, own) for own in self.chosen.values()])

    @property
    def map_count(self) -> int:
        if self.selection.each == "head":
            return sum(map(len, self.chosen.values()))
        return len(self.chosen) if self.selection.each == "layer" else 1

    def reducer(self) -> Reducer:
        return Reducer(self.chosen, self.selection.each, self.selection.view)


def make_plan(model: LoadedModel, input_options: InputOptions, selection: Selection) -> Plan:
    _check_feeding(model, input_options)
    kind = _kind(model, input_options)
    chosen = chosen_heads(selection.layer, selection.head, model.sizes.grid(kind), model.name)
    notices = list(model.notices)
    if input_options.is_chat:
        notices += model.ready_for_chat()
    if input_options.generate:
        notices += model.ready_to_generate() + _passed_over(model)
    if selection.view == "rollout":
        if kind == "cross":
            raise InputError(
                "Rollout multiplies the maps of successive layers, so rows and columns must be the "
                "same words. In cross-attention they aren't: use --view contribution, or "
                "--attention encoder."
            )
        if selection.each == "head":
            raise InputError(
                "Rollout follows the mean of the heads from layer to layer, so a single head has "
                "none of its own. Use --each layer."
            )
        if names_pairs(selection.head):
            raise InputError(
                "Rollout runs through every layer, so it can't follow single heads: "
                "use -l and plain numbers for -H, or --view contribution."
            )
        if len(chosen) <= (last := max(chosen)):
            chosen = dict.fromkeys(range(last + 1), chosen[last])
            widened = f"Rollout starts from the input, so it covers layers 0–{last}."
            notices.append(Notice("rollout", widened, general=True))
    return Plan(input_options, selection, kind, chosen, notices)


def _check_feeding(model: LoadedModel, input_options: InputOptions) -> None:
    name, form = model.name, model.sizes.form
    if input_options.generate is not None and input_options.generate < 1:
        raise InputError(f"--generate takes 1 or more tokens, not {input_options.generate}.")
    if input_options.generate and input_options.target is not None:
        raise InputError(
            "--generate lets the model write its output, and --target gives it. Use one."
        )
    if input_options.generate and form == "encoder":
        raise InputError(f"{name} is an encoder, so it can't --generate. Try -m gpt2 or -m t5.")
    if input_options.generate and form == "decoder" and not model.network.causal:
        raise InputError(
            f"{name} looks both ways (see is_causal or use_bidirectional_attention in its "
            "config.json), so each new token would change the attention that chose the earlier "
            "ones. Leave out --generate, or try -m gpt2."
        )
    if input_options.target is not None and form != "encoder-decoder" and not model.network.causal:
        raise InputError(
            f"--target gives a model's reply, and {name} writes none: it looks both ways. "
            "Try a decoder or an encoder-decoder, such as -m gpt2 or -m t5."
        )
    if input_options.system is not None:
        check(input_options.system, "--system")
        if input_options.conversation.messages[1].role == "system":
            raise InputError("These messages have a system prompt already. Leave out --system.")
    if input_options.pair is not None and (input_options.is_chat or not model.network.takes_pairs):
        where = " in a chat" if input_options.is_chat else ""
        raise InputError(
            f"{name} doesn't read pairs of texts{where}. "
            "Join the two into one text, or try -m bert."
        )


def _passed_over(model: LoadedModel) -> list[Notice]:
    asked = [key for key, idle in _STEERING.items() if (model.config.get(key) or idle) != idle]
    if not asked:
        return []
    text = (
        f"--generate always takes the likeliest token, and passes over the {', '.join(asked)} "
        f"in the settings of {model.name}. transformers may write other words."
    )
    return [Notice("greedy", text, general=True)]


def _kind(model: LoadedModel, input_options: InputOptions) -> Kind:
    form, wanted = model.sizes.form, input_options.attention
    if form != "encoder-decoder":
        if wanted not in (None, form):
            raise InputError(
                f"{model.name} has only {form} attention. Leave out --attention, or try -m t5."
            )
        return "self"
    has_output = bool(input_options.generate) or input_options.reply is not None
    if wanted in ("decoder", "cross") and not has_output:
        raise InputError(
            f"--attention {wanted} needs an output. Add --generate 20 or --target TEXT."
        )
    return wanted or ("cross" if has_output else "encoder")
