"""A conversation. Each message is a part of its own, with its own string."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]  # at least one is the user's
    reply: str | None = None  # a closing message of the assistant, which isn't among `messages`
    file: str | None = None  # where it can be read again

    @property
    def parts(self) -> list[str]:
        """An opening system message is `system`, the user's last is `text`, the rest `turn1` …"""
        roles = [message.role for message in self.messages]
        named = {len(roles) - 1 - roles[::-1].index("user"): "text"}
        if roles[0] == "system":
            named[0] = "system"
        others = (place for place in range(len(roles)) if place not in named)
        turns = {place: f"turn{number}" for number, place in enumerate(others, 1)}
        return [part for _, part in sorted((named | turns).items())]

    @property
    def strings(self) -> dict[str, str]:
        return {part: own.content for part, own in zip(self.parts, self.messages, strict=True)}

    @property
    def roles(self) -> dict[str, str]:
        return {part: own.role for part, own in zip(self.parts, self.messages, strict=True)}

    @property
    def awaits_reply(self) -> bool:
        return self.reply is not None or self.messages[-1].role != "assistant"

    def finished(self) -> "Conversation":
        """With the reply as one more message, for a model that judges it and doesn't write it."""
        if self.reply is None:
            return self
        messages = (*self.messages, Message("assistant", self.reply))
        return replace(self, messages=messages, reply=None)


def messages_record(roles: Mapping[str, str]) -> dict[str, list[dict[str, str]]]:
    """What a JSON record says of its conversation, if it has one."""
    listed = [{"role": role, "part": part} for part, role in roles.items()]
    return {"messages": listed} if listed else {}
