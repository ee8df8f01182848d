"""From a text to the tokens that the model is fed, with whatever it generates after them."""

from dataclasses import replace
from functools import partial

from sdpa_cli.engine.forward import remember
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.errors import InputError, ModelError, Notice
from sdpa_cli.formatting import plural
from sdpa_cli.options import InputOptions, Message
from sdpa_cli.text.encode import Strings, check, fit, lost_text
from sdpa_cli.text.tokenizer import disputed
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Part, TokenizedInput, Tokens


def prepare(model: LoadedModel, text: str, input_options: InputOptions) -> TokenizedInput:
    passage = prompt_of(model, text, input_options)
    if input_options.reply is not None:
        return _with_target(model, passage, input_options.reply, input_options)
    if input_options.generate:
        return continued(model, passage, input_options.generate)
    return passage


def prompt_of(model: LoadedModel, text: str, input_options: InputOptions) -> TokenizedInput:
    """All that comes before the model's output."""
    check(text)
    strings: Strings = {"text": text}
    if input_options.pair is not None:
        check(input_options.pair, "--pair")
        strings["pair"] = input_options.pair
    if input_options.is_chat:
        strings = input_options.conversation.strings | strings
    strings, tokens, notices = _fit(
        model, strings, input_options, _room_for_reply(model, input_options)
    )
    if input_options.conversation.reply is not None and (
        input_options.generate or input_options.target is not None
    ):
        notices.append(reply_left_out("--generate" if input_options.generate else "--target"))
    return TokenizedInput(strings, tokens, notices=notices, roles=_roles(strings, input_options))


def reply_left_out(option: str) -> Notice:
    text = f"The assistant's closing message is left out, since {option} gives the reply."
    return Notice("reply-left-out", text)


def retokenized(
    model: LoadedModel, strings: Strings, input_options: InputOptions
) -> TokenizedInput:
    """For a text that was prepared before, and has only lost some of its words."""
    tokens = _encode(model, strings, input_options)
    if len(tokens) > model.room:  # what is left may tokenize worse
        strings, tokens, _ = _fit(model, strings, replace(input_options, truncate=True))
    return TokenizedInput(strings, tokens)


def reply_tokens(
    model: LoadedModel, prompt: TokenizedInput, text: str, option: str
) -> tuple[str, Tokens]:
    """A reply as the model would write it: tokenized on its own, with no end token.

    It gets a space first if it would otherwise join the prompt's last word.
    """
    check(text, option)
    tokenizer, before = model.tokenizer, prompt.tokens
    tokens = tokenizer.encode_reply(text, template=False)
    if model.sizes.form == "decoder" and before.parts[-1] != "special":
        written, _ = tokenizer.continuation(before.ids[-8:], tokens.ids)  # some add a space anyway
        if find_words(prompt.strings[before.parts[-1]][-1] + written[:1]) == [(0, 2)]:
            text = f" {text}"
            tokens = tokenizer.encode(text, template=False)
    if not tokens.ids:
        raise InputError(f"{option} gives no tokens: it has only invisible characters.")
    return text, tokens


def _fit(
    model: LoadedModel, strings: Strings, input_options: InputOptions, spare: int = 0
) -> tuple[Strings, Tokens, list[Notice]]:
    """`spare` tokens are kept free for a reply."""
    trained = model.sizes.positions
    room = min(model.room, trained) if input_options.truncate else model.room
    limit = f"{model.name if room == trained else model.limited_by} takes {room:,} at most"
    if room < model.room:
        limit = f"{model.name} was trained on {room:,} at most"
    if spare := min(spare, room // 2):
        room, limit = room - spare, f"{limit}, of which {spare:,} are kept for the reply"
    encode, roles = (
        partial(_encode, model, input_options=input_options),
        _roles(strings, input_options),
    )
    strings, tokens, notices = fit(strings, encode, room, limit, input_options.truncate, roles)
    if len(tokens) > trained:
        text = (
            f"That is {len(tokens):,} tokens, and {model.name} was trained on {trained:,} at most. "
            "It reads them all; --truncate cuts the text to that length."
        )
        notices.append(Notice("past-training", text))
    notices += lost_text(strings, tokens, model.tokenizer.unknown)
    return strings, tokens, notices + _doubts(model, strings, input_options)


def _room_for_reply(model: LoadedModel, input_options: InputOptions) -> int:
    if not input_options.truncate or model.sizes.form != "decoder":
        return 0
    if input_options.reply is not None:
        check(input_options.reply, "--target")
        spellings = (input_options.reply, f" {input_options.reply}")
        return max(len(model.tokenizer.encode(text, template=False)) for text in spellings)
    is_conversation = input_options.system is not None or input_options.messages is not None
    return (input_options.generate or 0) if is_conversation else 0


def _messages(strings: Strings, input_options: InputOptions) -> dict[Part, Message]:
    roles = input_options.conversation.roles
    return {part: Message(roles[part], text) for part, text in strings.items()}


def _roles(strings: Strings, input_options: InputOptions) -> Strings:
    """With --chat alone there is just a text, and no conversation."""
    if input_options.system is None and input_options.messages is None:
        return {}
    return {
        part: role for part, role in input_options.conversation.roles.items() if part in strings
    }


def _doubts(model: LoadedModel, strings: Strings, input_options: InputOptions) -> list[Notice]:
    tokenizer = model.tokenizer
    if input_options.is_chat and "text" in strings:
        from sdpa_cli.text.chat import chat_doubts

        messages = tuple(_messages(strings, input_options).values())
        return chat_doubts(tokenizer, messages, input_options.conversation.awaits_reply)
    if "pair" in strings and tokenizer.conventions.segments_are_disputed:
        return [disputed("sdpa marks the second text as such, and transformers 5 has no such mark")]
    return [doubt for text in strings.values() for doubt in tokenizer.doubts(text)][:1]


def _encode(model: LoadedModel, strings: Strings, input_options: InputOptions) -> Tokens:
    if "target" in strings:
        tokens = model.tokenizer.encode_reply(strings["target"])
        parts: list[Part] = ["target" if part == "text" else part for part in tokens.parts]
        return replace(tokens, parts=parts)
    if input_options.is_chat:
        from sdpa_cli.text.chat import encode_chat

        opens = input_options.conversation.awaits_reply
        tokens = encode_chat(model.tokenizer, _messages(strings, input_options), opens)
    else:
        tokens = model.tokenizer.encode(strings["text"], strings.get("pair"))
        if model.sizes.form == "decoder" and "pair" not in strings:
            tokens = model.tokenizer.with_markup(strings["text"], tokens)
    if not input_options.bos or tokens.parts[:1] == ["special"]:
        return tokens
    if model.start_token is None:
        raise InputError(f"{model.name} has no start token. Leave out --bos.")
    return model.tokenizer.special(model.start_token) + tokens


def _with_target(
    model: LoadedModel, passage: TokenizedInput, target: str, input_options: InputOptions
) -> TokenizedInput:
    check(target, "--target")
    if model.sizes.form != "decoder":
        strings, produced, notices = _fit(model, {"target": target}, input_options)
        return _with_output(model, passage, strings, produced, notices)

    written, tokens = reply_tokens(model, passage, target, "--target")
    lead = len(written) - len(target)  # the space that it may have been given
    spans = [span and (max(span[0] - lead, 0), max(span[1] - lead, 0)) for span in tokens.spans]
    tokens = replace(tokens, parts=["target"] * len(tokens), spans=spans)
    if (length := len(passage.tokens) + len(tokens)) > model.room:
        advice = (
            "Shorten the reply" if input_options.truncate else "Add --truncate, or shorten either"
        )
        raise InputError(
            f"The text and its reply have {length:,} tokens, and {model.name} takes "
            f"{model.room:,} at most. {advice}."
        )
    notices = lost_text({"target": target}, tokens, model.tokenizer.unknown)
    return _with_reply(
        passage, "target", target, model.tokenizer.with_markup(target, tokens), notices
    )


def _with_reply(
    passage: TokenizedInput, part: Part, text: str, tokens: Tokens, notices: list[Notice]
) -> TokenizedInput:
    """A decoder reads its reply after the prompt, in the same sequence."""
    return TokenizedInput(
        passage.strings | {part: text},
        passage.tokens + tokens,
        notices=passage.notices + notices,
        roles=passage.roles and passage.roles | {part: "assistant"},
    )


def continued(model: LoadedModel, passage: TokenizedInput, wanted: int) -> TokenizedInput:
    from sdpa_cli.engine.generation import generate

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
    return _with_reply(passage, "generated", text, tokens, notices)


def _with_output(
    model: LoadedModel,
    passage: TokenizedInput,
    strings: Strings,
    produced: Tokens,
    notices: list[Notice],
) -> TokenizedInput:
    """A decoder reads its start token and then its own output, all but a closing end token."""
    if set(produced.parts) == {"special"}:
        raise InputError(f"{model.name} generated no words for this text. Give it a --target.")
    read = produced[:-1] if produced.parts[-1] == "special" else produced
    fed = model.tokenizer.special(decoder_start(model)) + read
    strings, notices = passage.strings | strings, passage.notices + notices
    return replace(passage, strings=strings, fed=fed, produced=produced, notices=notices)


def decoder_opening(model: LoadedModel) -> list[int]:
    """What a decoder is given before it has any choice. BART is always made to open with <s>."""
    forced = model.config.get("forced_bos_token_id")
    return [decoder_start(model)] if forced is None else [decoder_start(model), forced]


def decoder_start(model: LoadedModel) -> int:
    start = model.config.get("decoder_start_token_id", model.config.get("pad_token_id"))
    if not isinstance(start, int):
        raise ModelError(f"The config.json of {model.name} lacks decoder_start_token_id. Add it.")
    return start
