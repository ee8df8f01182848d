"""A chat as the model reads it: messages, documents and tools."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple


class Message(NamedTuple):
    role: str  # "document" for one of a conversation's documents
    content: str  # empty if it has only tool calls
    extra: str = "{}"  # its other keys for the chat template, such as tool_calls, as JSON
    pieces: tuple[tuple[int, int], ...] = ()  # if the content was a list: the span of each item


@dataclass(frozen=True)
class Conversation:
    """Chat messages and documents. Each is a named part of the input: see `parts`."""

    messages: tuple[Message, ...]  # at least one is from the user
    reply: str | None = None  # a final assistant message, which is kept out of `messages`
    file: str | None = None  # the file that it came from, for suggested commands
    tools: str = "null"  # the functions that the model may call, as JSON

    @property
    def parts(self) -> list[str]:
        """The name of each message, in order.

        A leading system message is `system`, the last user message is `text`, and the others are
        `turn1`, `turn2` … or `document1`, `document2` …
        """
        roles = [message.role for message in self.messages]
        named = {len(roles) - 1 - roles[::-1].index("user"): "text"}
        if roles[0] == "system":
            named[0] = "system"
        documents = (index for index, role in enumerate(roles) if role == "document")
        named |= {index: f"document{number}" for number, index in enumerate(documents, 1)}
        others = (index for index in range(len(roles)) if index not in named)
        turns = {index: f"turn{number}" for number, index in enumerate(others, 1)}
        return [part for _, part in sorted((named | turns).items())]

    @property
    def by_part(self) -> dict[str, Message]:
        return dict(zip(self.parts, self.messages, strict=True))

    @property
    def strings(self) -> dict[str, str]:
        """The content of each part that has any."""
        return {part: message.content for part, message in self.by_part.items() if message.content}

    @property
    def roles(self) -> dict[str, str]:
        """The role of each part."""
        return {part: message.role for part, message in self.by_part.items()}

    @property
    def awaits_reply(self) -> bool:
        """Whether the chat template should add the header of the assistant's turn."""
        return self.reply is not None or self.messages[-1].role != "assistant"

    def with_documents_inline(self) -> "Conversation":
        """Put the documents before the question, for a chat template that would ignore them."""
        texts = [
            "\n".join(filter(None, [json.loads(one.extra).get("title"), one.content]))
            for one in self.messages
            if one.role == "document"
        ]
        parts = self.by_part
        content, pieces = join_with_spans([*texts, parts["text"].content], "\n\n")
        parts["text"] = parts["text"]._replace(content=content, pieces=pieces)
        others = (one for one in parts.values() if one.role != "document")
        return replace(self, messages=tuple(others))

    def as_json(self) -> object:
        """The conversation as --messages reads it."""
        messages, documents = [], []
        for role, content, extra, pieces in self.finished().messages:
            listed = [{"type": "text", "text": content[start:end]} for start, end in pieces]
            if role == "document":
                documents.append(json.loads(extra) | {"text": content})
            else:
                messages.append({"role": role, "content": listed or content} | json.loads(extra))
        others = {"documents": documents, "tools": json.loads(self.tools)}
        others = {key: value for key, value in others.items() if value}
        return {"messages": messages} | others if others else messages

    def finished(self) -> "Conversation":
        """Move the reply into `messages`, for a model that scores replies, such as a classifier."""
        if self.reply is None:
            return self
        messages = (*self.messages, Message("assistant", self.reply))
        return replace(self, messages=messages, reply=None)


def join_with_spans(texts: Sequence[str], gap: str) -> tuple[str, tuple[tuple[int, int], ...]]:
    """Join texts, and return where each one is in the result."""
    starts = accumulate((len(text) + len(gap) for text in texts), initial=0)
    spans = ((start, start + len(text)) for start, text in zip(starts, texts, strict=False))
    return gap.join(texts), tuple(spans)
