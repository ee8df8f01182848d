"""`predict`, `why` and `find`, made ready for many texts."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from sdpa_cli.analysis.find import Sought, find, plan_to_find
from sdpa_cli.analysis.predict.many import check_predict, predict_many
from sdpa_cli.analysis.why.asking import check_why, why
from sdpa_cli.api.arguments import deal
from sdpa_cli.api.bulk import FEW, MANY, BulkQuestion, Request, check_plan
from sdpa_cli.api.result import Result
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import InputOptions, RenderOptions, Selection, TargetOptions, WhyOptions
from sdpa_cli.types.result import AnalysisResult
from sdpa_cli.types.sourced import Sourced

_APART = ("top", "from_", "to")  # the options that these questions don't take in a record


class _BulkRows(BulkQuestion):
    """A question whose answer has rows."""

    records: ClassVar[tuple[type, ...]]  # of its options, apart from the look
    context: ClassVar[tuple[str, ...]]  # the keys of its record that each line of CSV repeats

    def answers(self, requests: Sequence[Request]) -> Sequence[Result[AnalysisResult] | InputError]:
        results: list[Result[AnalysisResult] | InputError] = []
        for request, found in zip(requests, self._answer_all(requests), strict=True):
            if isinstance(found, InputError):
                results.append(found)
            else:
                *_, render_options = self._dealt(request)
                answer = Sourced(found, request.source, self.context)
                results.append(Result(answer, render_options, self._listener))
        return results

    @abstractmethod
    def _answer_all(self, requests: Sequence[Request]) -> Sequence[AnalysisResult | InputError]: ...

    def _dealt(self, request: Request) -> list[Any]:
        return self._deal({**self.options, **request.options})

    def _deal(self, options: dict[str, Any]) -> list[Any]:
        """The `records`, and then the look."""
        own = {name: value for name, value in options.items() if name not in _APART}
        return deal(own, *self.records, RenderOptions)


class _OneByOne(_BulkRows):
    @abstractmethod
    def _answer(self, request: Request) -> AnalysisResult: ...

    def _answer_all(self, requests: Sequence[Request]) -> Sequence[AnalysisResult | InputError]:
        found: list[AnalysisResult | InputError] = []
        for request in requests:
            try:
                found.append(self._answer(request))
            except InputError as problem:
                found.append(problem)
        return found


class BulkPredict(_BulkRows):
    ask, records, context = "predict", (InputOptions, TargetOptions), ("text", "pair", "like")

    def _prepare(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        input_options, target_options, _ = self._deal(options)
        check_predict(loaded, input_options, target_options, self._listener)
        self.at_once = FEW if input_options.generate else MANY

    def _answer_all(self, requests: Sequence[Request]) -> Sequence[AnalysisResult | InputError]:
        dealt = ((request.text, self._dealt(request)) for request in requests)
        texts = [
            (text, input_options, target_options)
            for text, (input_options, target_options, _) in dealt
        ]
        return predict_many(self.loaded, texts, self.options.get("top"), self._naming)


class BulkWhy(_OneByOne):
    """The changes of one text already fill a pass."""

    ask, records, context = (
        "why",
        (InputOptions, TargetOptions, WhyOptions),
        ("answer", "versus", "score"),
    )
    at_once = 1

    def _prepare(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        input_options, target_options, why_options, _ = self._deal(options)
        check_why(loaded, input_options, target_options, why_options, self._listener, self.varying)

    def _answer(self, request: Request) -> AnalysisResult:
        input_options, target_options, why_options, _ = self._dealt(request)
        why_options = replace(why_options, top=self.options.get("top"))
        return why(
            self.loaded, request.text, input_options, target_options, why_options, Listener()
        )


class BulkFind(_OneByOne):
    ask, records, context = "find", (InputOptions, Selection), ("from", "to")
    at_once = FEW

    def _prepare(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        input_options, selection, _ = self._deal(options)
        check_plan(loaded, plan_to_find(loaded, input_options, selection))

    def _answer(self, request: Request) -> AnalysisResult:
        input_options, selection, _ = self._dealt(request)
        own = {**self.options, **request.options}
        sought = Sought(own["from_"], own.get("to"), own.get("top", 10))
        plan = plan_to_find(self.loaded, input_options, selection)
        return find(self.loaded, plan, request.text, sought, self._naming)


QUESTIONS: dict[str, type[BulkQuestion]] = {
    "predict": BulkPredict,
    "why": BulkWhy,
    "find": BulkFind,
}
