"""From a text to the tokens that the model is fed, with whatever it generates after them."""

from dataclasses import replace

from sdpa_cli.errors import InputError, ModelError
from sdpa_cli.models.attend import Pack
from sdpa_cli.models.generate import generate
from sdpa_cli.pipeline.model import Model
from sdpa_cli.printable import plural
from sdpa_cli.records import Part, Passage, Tokens
from sdpa_cli.settings import Feeding
from sdpa_cli.text.encode import Strings, check, fit, lost_text


def prepare(model: Model, text: str, feeding: Feeding) -> Passage:
    strings: Strings = {"text": text}
    check(text)
    if feeding.pair is not None:
        check(feeding.pair, "--pair")
        strings["pair"] = feeding.pair

    strings, tokens, warnings = _fit(model, strings, feeding)
    passage = Passage(strings, tokens, warnings=warnings)
    if feeding.target is not None:
        return _with_target(model, passage, feeding)
    if feeding.generate:
        with model.running():
            return _with_generated(model, passage, feeding.generate)
    return passage


def _fit(model: Model, strings: Strings, feeding: Feeding) -> tuple[Strings, Tokens, list[str]]:
    reader = model.name if model.room == model.shape.positions else "sdpa"
    limit = f"{reader} takes {model.room:,} at most"
    strings, tokens, warnings = fit(
        strings, lambda given: _encode(model, given, feeding), model.room, limit, feeding.truncate
    )
    return strings, tokens, warnings + lost_text(strings, tokens, model.tokenizer.unknown)


def _encode(model: Model, strings: Strings, feeding: Feeding) -> Tokens:
    if "target" in strings:
        tokens = model.tokenizer.encode(strings["target"])
        parts: list[Part] = ["target" if part == "text" else part for part in tokens.parts]
        return replace(tokens, parts=parts)
    if feeding.chat:
        from sdpa_cli.text.chat import encode_chat

        tokens = encode_chat(model.tokenizer, strings["text"])
    else:
        tokens = model.tokenizer.encode(strings["text"], strings.get("pair"))
    if not feeding.bos or tokens.parts[:1] == ["special"]:
        return tokens
    if model.start_token is None:
        raise InputError(f"{model.name} has no start token. Leave out --bos.")
    return model.tokenizer.special(model.start_token) + tokens


def _with_target(model: Model, passage: Passage, feeding: Feeding) -> Passage:
    check(feeding.target or "", "--target")
    strings, produced, warnings = _fit(model, {"target": feeding.target or ""}, feeding)
    return _with_output(model, passage, strings, produced, warnings)


def _with_generated(model: Model, passage: Passage, wanted: int) -> Passage:
    prompt, network, ends = passage.tokens, model.network, model.end_tokens
    source, forced = None, []
    if model.shape.form == "decoder":
        start = prompt.ids
    else:
        source = Pack([prompt.ids])
        first = model.config.get("forced_bos_token_id")  # BART is always made to open with <s>
        forced = [] if first is None else [first]
        start = [_decoder_start(model), *forced]

    count = min(wanted, model.room - len(start))
    ids = generate(network, model.weights, start, count, ends, source)
    warnings = []
    if count < wanted and not ends.intersection(ids[-1:]):
        warnings.append(
            f"Generation stopped after {plural(count, 'token')}, at the limit of {model.room:,}."
        )
    text, tokens = model.tokenizer.continuation(start, forced + ids)
    if source:
        return _with_output(model, passage, {"generated": text}, tokens, warnings)
    strings: Strings = {**passage.strings, "generated": text}
    return Passage(strings, prompt + tokens, warnings=passage.warnings + warnings)


def _with_output(
    model: Model, passage: Passage, strings: Strings, produced: Tokens, warnings: list[str]
) -> Passage:
    """A decoder reads its start token and then its own output, all but a closing end token."""
    if set(produced.parts) == {"special"}:
        raise InputError(f"{model.name} generated no words for this text. Give it a --target.")
    read = produced[:-1] if produced.parts[-1] == "special" else produced
    fed = model.tokenizer.special(_decoder_start(model)) + read
    return Passage(
        passage.strings | strings, passage.tokens, fed, produced, passage.warnings + warnings
    )


def _decoder_start(model: Model) -> int:
    start = model.config.get("decoder_start_token_id", model.config.get("pad_token_id"))
    if not isinstance(start, int):
        raise ModelError(f"The config.json of {model.name} lacks decoder_start_token_id. Add it.")
    return start
