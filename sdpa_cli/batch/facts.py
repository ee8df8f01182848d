"""The kinds of fact that an output folder keeps, and how a journal spells them.

Release 0.1.0 wrote the same lines with fewer fields and no origins. Those lines are read as they
are: what they lack has a default, or follows from the rest.
"""

import hashlib
import re
from typing import Any, NamedTuple, TypeVar

from sdpa_cli.batch.naming import position_in

_NAME = re.compile(r"[a-z0-9-]+_[0-9a-f]{6}_[0-9z]+_[a-z0-9-]+")


class Origin(NamedTuple):
    """Where texts come from: a file or a stream, and one column of it if it is a table."""

    label: str  # given once and kept for good, since names and keys are made from it
    absolute: str = ""  # empty as long as the file's place isn't known
    relative: str = ""  # from the output folder. A stream has none.
    column: str | None = None


class ManifestEntry(NamedTuple):
    """A text in the folder: one line of the manifest, and one card of the gallery."""

    name: str
    origin: str  # a label
    key: str  # stands for the text, the model and the options that it was last done with
    record: dict[str, Any]
    text_digest: str
    cut: str = ""  # how its file was cut into texts
    set_aside: bool = False  # its text wasn't met again, yet may not have gone
    moving_to: str = ""  # the name that its files are on their way to

    @property
    def failed(self) -> bool:
        return "error" in self.record


class Withdrawal(NamedTuple):
    """The card of this name is no more."""

    name: str


class Version(NamedTuple):
    """A content that sdpa wrote under a file name, and what that content was made for."""

    file: str
    digest: str
    key: str = ""
    position: str = ""
    size: int = -1  # with `modified`, it lets the file be known without reading it
    modified: int = -1


Fact = Origin | ManifestEntry | Withdrawal | Version
SomeFact = TypeVar("SomeFact", Origin, ManifestEntry, Version)


def digest_of(content: bytes | str) -> str:
    raw = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(raw).hexdigest()[:32]


def fact_from(fields: dict[str, Any]) -> Fact:
    """Raises LookupError, TypeError or ValueError if the fields make no fact."""
    if "label" in fields:
        return _checked(Origin, fields)
    if "file" in fields:
        if fields.get("name"):
            fields = {"position": position_in(_valid_name(fields["name"]))} | fields
        return _checked(Version, fields)
    _valid_name(fields["name"])
    if len(fields) == 1 or fields["record"] is None:
        return Withdrawal(fields["name"])
    _check_record(fields["record"])
    if "text_digest" not in fields:
        fields["text_digest"] = digest_of(fields["record"]["text"])
    if fields.get("moving_to"):
        _valid_name(fields["moving_to"])
    return _checked(ManifestEntry, fields)


def _check_record(record: dict[str, Any]) -> None:
    source = record["source"]
    parts = (source["file"], source["line"], record["text"], record.get("error", ""))
    if [type(part) for part in parts] != [str, int, str, str]:
        raise TypeError(record)
    cells = [*source.get("columns", {}).values(), *record.get("set", {}).values()]
    if not all(type(text) is str for text in (*cells, record.get("summary", ""))):
        raise TypeError(record)


def _valid_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(name)
    return name


def _checked(kind: type[SomeFact], fields: dict[str, Any]) -> SomeFact:
    known = {name: fields[name] for name in kind._fields if name in fields}
    for name, value in known.items():
        if name != "record" and not isinstance(value, kind.__annotations__[name]):
            raise TypeError(name)
    return kind(**known)
