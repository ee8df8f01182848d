"""Run many texts through every layer, a chunk at a time, passing over those that fail."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import make_plan
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import plural
from sdpa_cli.options import InputOptions, Selection
from sdpa_cli.types import TokenizedInput

CHUNK_TOKENS = 4096

Item = TypeVar("Item")


class Sample(NamedTuple, Generic[Item]):
    item: Item  # whatever the caller needs to know it by
    text: str
    problem: str | None  # found while reading it
    place: str  # to put before a message about it


class Survey(Generic[Item]):
    """A decoder gets a start token, so that idle attention isn't taken for interest in a word."""

    def __init__(self, model: LoadedModel, truncate: bool, listener: Listener) -> None:
        bos = model.network.causal and model.start_token is not None
        self.model, self._listener = model, listener
        self.plan = make_plan(model, InputOptions(bos=bos, truncate=truncate), Selection())
        self.done = self.failed = self._cautioned = 0
        self._first_caution = ""

    def chunks(
        self, samples: Iterable[Sample[Item]], total: Callable[[], int | None]
    ) -> Iterator[list[tuple[Item, TokenizedInput]]]:
        chunk: list[tuple[Item, TokenizedInput]] = []
        size = 0
        with self._listener.progress("Attending", total) as show:
            for sample in samples:
                passage = self._prepare(sample)
                if passage is None:
                    continue
                chunk.append((sample.item, passage))
                size += len(passage.tokens)
                if size >= CHUNK_TOKENS:
                    yield chunk
                    chunk, size = [], 0
                    show(self.done + self.failed)
            if chunk:
                yield chunk

    def _prepare(self, sample: Sample[Item]) -> TokenizedInput | None:
        try:
            if sample.problem:
                raise InputError(sample.problem)
            passage = prepare(self.model, sample.text, self.plan.input_options)
        except InputError as fault:
            self._listener.error(f"{sample.place}{fault}")
            self.failed += 1
            return None
        if passage.notices:
            self._first_caution = self._first_caution or sample.place + passage.notices[0].text
            self._cautioned += 1
        self.done += 1
        return passage

    def notices(self) -> list[Notice]:
        notices = list(self.plan.notices)
        if self.failed:
            verb = "is" if self.failed == 1 else "are"
            text = f"{plural(self.failed, 'text')} failed and {verb} left out."
            notices.append(Notice("texts-failed", text))
        if self._cautioned:
            text = self._first_caution
            if self._cautioned > 1:
                text += f" ({plural(self._cautioned - 1, 'more text')} had a warning.)"
            notices.append(Notice("texts-cautioned", text))
        return notices
