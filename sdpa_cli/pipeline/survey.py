"""Run many texts through every layer, a chunk at a time, passing over those that fail."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from sdpa_cli import messages
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.plan import plan
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.printable import plural
from sdpa_cli.records import Passage
from sdpa_cli.settings import Feeding, Selection

CHUNK_TOKENS = 4096

Item = TypeVar("Item")


class Survey(Generic[Item]):
    """A decoder gets a start token, so that idle attention isn't taken for interest in a word."""

    def __init__(self, model: Model, truncate: bool) -> None:
        bos = model.shape.form == "decoder" and model.start_token is not None
        self.model, self.plan = model, plan(model, Feeding(bos=bos, truncate=truncate), Selection())
        self.done = self.failed = self._cautioned = 0
        self._first_caution = ""

    def chunks(
        self,
        items: Iterable[tuple[Item, str, str | None, str]],
        total: Callable[[], int | None],
    ) -> Iterator[list[tuple[Item, Passage]]]:
        """Each item comes with its text, what is wrong with it if anything, and its place."""
        chunk: list[tuple[Item, Passage]] = []
        size = 0
        with messages.progress("Attending", total) as show:
            for item, text, problem, place in items:
                try:
                    if problem:
                        raise InputError(problem)
                    passage = prepare(self.model, text, self.plan.feeding)
                except InputError as fault:
                    messages.error(f"{place}{fault}")
                    self.failed += 1
                    continue
                if passage.warnings:
                    self._first_caution = self._first_caution or place + passage.warnings[0]
                    self._cautioned += 1
                chunk.append((item, passage))
                self.done += 1
                if (size := size + len(passage.tokens)) >= CHUNK_TOKENS:
                    yield chunk
                    chunk, size = [], 0
                    show(self.done + self.failed)
            if chunk:
                yield chunk

    def warnings(self) -> list[str]:
        lines = list(self.plan.warnings)
        if self.failed:
            lines.append(
                f"{plural(self.failed, 'text')} failed and {'is' if self.failed == 1 else 'are'} "
                "left out."
            )
        if self._cautioned:
            more = f" ({plural(self._cautioned - 1, 'more text')} had a warning.)" * (
                self._cautioned > 1
            )
            lines.append(self._first_caution + more)
        return lines
