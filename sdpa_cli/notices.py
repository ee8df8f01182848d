"""How the layers that never print have their say: notices in an answer, and a listener."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Notice(NamedTuple):
    """A warning that comes with an answer. Code knows it by its `code`, never by its wording."""

    code: str
    text: str
    general: bool = False  # it is about the model or the machine, so many texts need it only once


class Listener:
    """Is told what happens while the work goes on. This one keeps it all to itself."""

    def note(self, text: str) -> None:
        """Something was guessed, or will take a while."""

    def warn(self, text: str) -> None:
        """The work goes on, but may not be what was meant."""

    def error(self, text: str) -> None:
        """One text of many has failed."""

    @contextmanager
    def progress(
        self, label: str, total: Callable[[], int | None], unit: str = "texts"
    ) -> Iterator[Callable[[int], None]]:
        """Around long work. Gives the function to call with how much is done.

        `total` is called only if someone is watching, since counting can take time.
        """
        yield lambda done: None
