"""From a text to the tokens that the model is fed, with whatever it generates after them."""

from dataclasses import replace

from sdpa_cli.engine.forward import remember
from sdpa_cli.engine.generation import generate
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.errors import InputError, ModelError
from sdpa_cli.notices import Notice
from sdpa_cli.printable import plural
from sdpa_cli.records import Part, Passage, Tokens
from sdpa_cli.settings import Feeding
from sdpa_cli.text.encode import Strings, check, fit, lost_text
from sdpa_cli.text.tokenizer import disputed
from sdpa_cli.text.words import find_words


def prepare(model: LoadedModel, text: str, feeding: Feeding) -> Passage:
    strings: Strings = {"text": text}
    check(text)
    if feeding.pair is not None:
        check(feeding.pair, "--pair")
        strings["pair"] = feeding.pair

    strings, tokens, notices = _fit(model, strings, feeding)
    passage = Passage(strings, tokens, notices=notices)
    if feeding.target is not None:
        return _with_target(model, passage, feeding)
    if feeding.generate:
        return continued(model, passage, feeding.generate)
    return passage


def retokenized(model: LoadedModel, strings: Strings, feeding: Feeding) -> Passage:
    """For a text that was prepared before, and has only lost some of its words."""
    tokens = _encode(model, strings, feeding)
    if len(tokens) > model.room:  # what is left may tokenize worse
        strings, tokens, _ = _fit(model, strings, replace(feeding, truncate=True))
    return Passage(strings, tokens)


def reply_tokens(model: LoadedModel, prompt: Passage, text: str, option: str) -> tuple[str, Tokens]:
    """A reply as the model would write it: tokenized on its own, with no end token.

    It gets a space first if it would otherwise join the prompt's last word.
    """
    check(text, option)
    tokenizer, before = model.tokenizer, prompt.tokens
    tokens = tokenizer.encode(text, template=False)
    if model.sizes.form == "decoder" and before.parts[-1] != "special":
        written, _ = tokenizer.continuation(before.ids[-8:], tokens.ids)  # some add a space anyway
        if find_words(prompt.strings[before.parts[-1]][-1] + written[:1]) == [(0, 2)]:
            text = f" {text}"
            tokens = tokenizer.encode(text, template=False)
    if not tokens.ids:
        raise InputError(f"{option} gives no tokens: it has only invisible characters.")
    return text, tokens


def _fit(
    model: LoadedModel, strings: Strings, feeding: Feeding
) -> tuple[Strings, Tokens, list[Notice]]:
    trained = model.sizes.positions
    room = min(model.room, trained) if feeding.truncate else model.room
    limit = f"{model.name if room == trained else model.limited_by} takes {room:,} at most"
    if room < model.room:
        limit = f"{model.name} was trained on {room:,} at most"
    strings, tokens, notices = fit(
        strings, lambda given: _encode(model, given, feeding), room, limit, feeding.truncate
    )
    if len(tokens) > trained:
        text = (
            f"That is {len(tokens):,} tokens, and {model.name} was trained on {trained:,} at most. "
            "It reads them all; --truncate cuts the text to that length."
        )
        notices.append(Notice("past-training", text))
    notices += lost_text(strings, tokens, model.tokenizer.unknown)
    return strings, tokens, notices + _doubts(model, strings, feeding)


def _doubts(model: LoadedModel, strings: Strings, feeding: Feeding) -> list[Notice]:
    tokenizer = model.tokenizer
    if feeding.chat and "text" in strings:
        from sdpa_cli.text.chat import chat_doubts

        return chat_doubts(tokenizer, strings["text"])
    if "pair" in strings and tokenizer.conventions.segments_are_disputed:
        return [disputed("sdpa marks the second text as such, and transformers 5 has no such mark")]
    return [doubt for text in strings.values() for doubt in tokenizer.doubts(text)][:1]


def _encode(model: LoadedModel, strings: Strings, feeding: Feeding) -> Tokens:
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


def _with_target(model: LoadedModel, passage: Passage, feeding: Feeding) -> Passage:
    check(feeding.target or "", "--target")
    strings, produced, notices = _fit(model, {"target": feeding.target or ""}, feeding)
    return _with_output(model, passage, strings, produced, notices)


def continued(model: LoadedModel, passage: Passage, wanted: int) -> Passage:
    prompt, ends = passage.tokens, model.end_tokens
    memory, forced = None, []
    if model.sizes.form == "decoder":
        start = prompt.ids
    else:
        memory = remember(model, [prompt])
        start = decoder_opening(model)
        forced = start[1:]

    count = min(wanted, model.room - len(start))
    ids = generate(model, start, count, memory)
    notices = []
    if count < wanted and not ends.intersection(ids[-1:]):
        cut = f"Generation stopped after {plural(count, 'token')}, at the limit of {model.room:,}."
        notices.append(Notice("generation-stopped", cut))
    text, tokens = model.tokenizer.continuation(start, forced + ids)
    if memory:
        return _with_output(model, passage, {"generated": text}, tokens, notices)
    strings: Strings = {**passage.strings, "generated": text}
    return Passage(strings, prompt + tokens, notices=passage.notices + notices)


def _with_output(
    model: LoadedModel, passage: Passage, strings: Strings, produced: Tokens, notices: list[Notice]
) -> Passage:
    """A decoder reads its start token and then its own output, all but a closing end token."""
    if set(produced.parts) == {"special"}:
        raise InputError(f"{model.name} generated no words for this text. Give it a --target.")
    read = produced[:-1] if produced.parts[-1] == "special" else produced
    fed = model.tokenizer.special(decoder_start(model)) + read
    return Passage(
        passage.strings | strings, passage.tokens, fed, produced, passage.notices + notices
    )


def decoder_opening(model: LoadedModel) -> list[int]:
    """What a decoder is given before it has any choice. BART is always made to open with <s>."""
    forced = model.config.get("forced_bos_token_id")
    return [decoder_start(model)] if forced is None else [decoder_start(model), forced]


def decoder_start(model: LoadedModel) -> int:
    start = model.config.get("decoder_start_token_id", model.config.get("pad_token_id"))
    if not isinstance(start, int):
        raise ModelError(f"The config.json of {model.name} lacks decoder_start_token_id. Add it.")
    return start
