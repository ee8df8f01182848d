"""A model, with one method for each question. A question's code is imported when it is asked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, overload

from sdpa_cli.analysis.show import live
from sdpa_cli.analysis.show.shown import Attention
from sdpa_cli.api.arguments import PathLike, as_path, as_texts, deal
from sdpa_cli.api.prompting import prompt
from sdpa_cli.api.result import Result
from sdpa_cli.checkpoint.names import ALIASES
from sdpa_cli.engine import loading
from sdpa_cli.engine.plan import make_plan
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.models.network import has_classifier
from sdpa_cli.options import Ask, HeadScore, InputOptions, RenderOptions, Selection, check_option
from sdpa_cli.render.formats import needs_of

if TYPE_CHECKING:
    from sdpa_cli.analysis.diff.difference import Difference
    from sdpa_cli.analysis.explain.joining import Joining
    from sdpa_cli.analysis.explain.lesson import Explanation
    from sdpa_cli.analysis.heads.profiles import Profiles
    from sdpa_cli.analysis.predict.prediction import Prediction
    from sdpa_cli.analysis.probe.relations import Relations
    from sdpa_cli.analysis.ranking import Ranking
    from sdpa_cli.analysis.show.kept import KeptPass
    from sdpa_cli.analysis.why.dependence import Attribution
    from sdpa_cli.api.bulk import Bulk, BulkQuestion

_OF_MAPS = ("style", "cmap", "vmax")  # the options of a `RenderOptions` that only shares can have


class Model:
    """The keywords of each method are the options of its command.

    `messages` takes the place of the text: a list of dicts with `role` and `content`, or a path.

    Where there is `formats`, it names those that the answer is meant for. What they can't hold is
    then refused before the work, and a page needs no second pass.
    """

    def __init__(
        self, loaded: loading.LoadedModel, naming: dict[str, str], listener: Listener
    ) -> None:
        self.loaded, self._naming, self._listener = loaded, naming, listener
        self.name, self.layers = loaded.name, loaded.sizes.layers

    def __repr__(self) -> str:
        return f"<sdpa model {self.name}: {self.layers} layers × {self.heads} heads>"

    @overload
    def attention(self, text: str | None = None, **options: Any) -> Result[Attention]: ...

    @overload
    def attention(self, text: Iterable[str], **options: Any) -> Any: ...

    def attention(
        self, text: object = None, *, formats: Sequence[str] = ("npz",), **options: Any
    ) -> Result[Attention] | list[Result[Attention]]:
        """What `sdpa show` prints. Many texts share their passes, and give a list."""
        if (texts := as_texts(text)) is not None:
            return self._attention_of_list(texts, formats, options)
        text = prompt(text, options, "attention", self._listener)
        input_options, selection, render_options = deal(
            options, InputOptions, Selection, RenderOptions
        )
        plan = make_plan(self.loaded, input_options, selection)
        needs = needs_of(formats, render_options)
        if list(formats) == ["table"] and render_options.style == "heatmap":
            answer = live.first_look(self.loaded, plan, text, needs, self._naming)
        else:
            answer = live.attention(self.loaded, plan, text, needs)
        if has_classifier(self.loaded.weights):
            from sdpa_cli.analysis.predict.prediction import in_a_line

            answer.suggest = partial(in_a_line, self.loaded, text, input_options, self._naming)
        return Result(answer, render_options, self._listener)

    def _attention_of_list(
        self, texts: list[str], formats: Sequence[str], options: dict[str, Any]
    ) -> list[Result[Attention]]:
        from sdpa_cli.analysis.show.listed import attention_of_list

        input_options, selection, render_options = deal(
            options, InputOptions, Selection, RenderOptions, without=("messages",)
        )
        plan = make_plan(self.loaded, input_options, selection)
        answers = attention_of_list(self.loaded, plan, texts, needs_of(formats, render_options))
        return [Result(answer, render_options, self._listener) for answer in answers]

    def diff(
        self,
        text: str | None = None,
        other: "str | Model | None" = None,
        *,
        formats: Sequence[str] = ("npz",),
        **options: Any,
    ) -> "Result[Difference]":
        """What changes with another text, or with another model."""
        from sdpa_cli.analysis.diff.comparing import diff

        text = prompt(text, options, "diff", self._listener)
        if isinstance(other, Model):
            second = other.loaded, text
        elif isinstance(other, str) and (other not in ALIASES or other in text):
            second = self.loaded, other
        else:
            raise InputError(
                'diff() takes a text, and then another text or another model: diff("she left", '
                '"he left") or diff(text, load("sst2")).'
            )
        input_options, selection, render_options = deal(
            options, InputOptions, Selection, RenderOptions, without=("cmap",)
        )
        answer = diff(
            [(self.loaded, text), second],
            input_options,
            selection,
            needs_of(formats, render_options),
        )
        answer.listed = max(answer.listed, render_options.top)
        return Result(answer, render_options, self._listener)

    def bulk(self, formats: Sequence[str] = ("npz",), **options: Any) -> "Bulk":
        """`attention`, made ready for many texts."""
        from sdpa_cli.api.bulk import Bulk

        return Bulk(self.loaded, formats, options, self._listener)

    def bulk_of(
        self, ask: Ask, formats: Sequence[str], options: dict[str, Any], varying: Sequence[str]
    ) -> "BulkQuestion":
        """Any question, made ready for many texts. Each brings its own of the `varying` options."""
        if ask == "show":
            from sdpa_cli.api.bulk import Bulk

            return Bulk(self.loaded, formats, options, self._listener, varying)
        from sdpa_cli.api.bulk_answers import QUESTIONS

        return QUESTIONS[ask](self.loaded, formats, options, self._listener, varying, self._naming)

    def keep(
        self,
        text: str | None = None,
        *,
        between_layers: Callable[[], None] = lambda: None,
        **options: Any,
    ) -> "KeptPass":
        """Run a text once and keep every layer, so that any of its maps can be had at once.

        `between_layers` may raise, to stop the pass.
        """
        from sdpa_cli.analysis.show.kept import KeptPass

        text = prompt(text, options, "keep", self._listener)
        (input_options,) = deal(options, InputOptions)
        return KeptPass(self.loaded, text, input_options, between_layers)

    def predict(
        self, text: str | None = None, *, top: int | None = None, **options: Any
    ) -> "Result[Prediction]":
        """What the model answers."""
        from sdpa_cli.analysis.predict.prediction import predict
        from sdpa_cli.options import TargetOptions

        check_option("top", top, int | None)
        text = prompt(text, options, "predict", self._listener)
        unused = ("target", "attention", "answer", "versus", *_OF_MAPS)
        input_options, target_options, render_options = deal(
            options, InputOptions, TargetOptions, RenderOptions, without=unused
        )
        listener = self._listener
        answer = predict(
            self.loaded, text, input_options, target_options, top, self._naming, listener
        )
        return Result(answer, render_options, listener)

    def why(
        self, text: str | None = None, *, top: int | None = None, **options: Any
    ) -> "Result[Attribution]":
        """The words, links or heads that the answer depended on."""
        from sdpa_cli.analysis.why.asking import why
        from sdpa_cli.options import TargetOptions, WhyOptions

        text = prompt(text, options, "why", self._listener)
        input_options, target_options, why_options, render_options = deal(
            options, InputOptions, TargetOptions, WhyOptions, RenderOptions, without=_OF_MAPS
        )
        why_options = replace(why_options, top=top)
        answer = why(self.loaded, text, input_options, target_options, why_options, self._listener)
        return Result(answer, render_options, self._listener)

    def explain(
        self,
        text: str | None = None,
        *,
        all_heads: bool = False,
        formats: Sequence[str] = ("npz",),
        **options: Any,
    ) -> "Result[Explanation | Joining]":
        """One head, from the text to its output; or how all the heads of a layer are joined."""
        from sdpa_cli.analysis.explain.all_heads import explain_layer
        from sdpa_cli.analysis.explain.one_head import explain

        check_option("all_heads", all_heads, bool)
        text = prompt(text, options, "explain", self._listener)
        unused = ("each", "view", "special", "rows")
        input_options, selection, render_options = deal(
            options, InputOptions, Selection, RenderOptions, without=unused
        )
        plan = make_plan(self.loaded, input_options, selection)
        model = self.loaded.for_whole_maps("`explain`")
        ask = explain_layer if all_heads else explain
        return Result(
            ask(model, plan, text, needs_of(formats, render_options)),
            render_options,
            self._listener,
        )

    def find(
        self,
        text: str | None = None,
        from_: str | None = None,
        to: str | None = None,
        *,
        top: int = 10,
        **options: Any,
    ) -> "Result[Ranking]":
        """The heads in which one word attends to another."""
        from sdpa_cli.analysis.find import Sought, find, plan_to_find

        check_option("from_", from_, str)
        check_option("to", to, str | None)
        check_option("top", top, int)
        text = prompt(text, options, "find", self._listener)
        sought = Sought(str(from_), to, top)
        input_options, selection, render_options = deal(
            options, InputOptions, Selection, RenderOptions, without=("each", "focus")
        )
        plan = plan_to_find(self.loaded, input_options, selection)
        answer = find(self.loaded, plan, text, sought, self._naming)
        return Result(answer, render_options, self._listener)

    @property
    def heads(self) -> "_HeadCount":
        """How many heads a layer has. Called, it is the question: what does each head do?"""
        return _HeadCount(self.loaded.sizes.heads, self._heads)

    def _heads(
        self,
        *paths: PathLike,
        sort: HeadScore | None = None,
        top: int | None = None,
        truncate: bool = False,
        **options: Any,
    ) -> "Result[Profiles]":
        from sdpa_cli.analysis.heads.census import heads
        from sdpa_cli.options import ReadOptions

        check_option("sort", sort, HeadScore | None)
        check_option("top", top, int | None)
        reading, render_options = deal(options, ReadOptions, RenderOptions)
        files, listener = [as_path(path) for path in paths], self._listener
        model = self.loaded.for_whole_maps("`heads`")
        answer = heads(model, files, reading, listener, truncate=truncate, sort=sort, top=top)
        return Result(answer, render_options, listener)

    def probe(
        self, file: PathLike, *, top: int | None = None, truncate: bool = False, **options: Any
    ) -> "Result[Relations]":
        """The best head for each relation in a file of labelled links."""
        from sdpa_cli.analysis.probe.tally import probe
        from sdpa_cli.options import ReadOptions

        check_option("top", top, int | None)
        reading, render_options = deal(options, ReadOptions, RenderOptions, without=("split",))
        path, listener = as_path(file), self._listener
        model = self.loaded.for_whole_maps("`probe`")
        answer = probe(model, path, reading, listener, truncate=truncate, top=top)
        return Result(answer, render_options, listener)


class _HeadCount(int):
    """`model.heads` is a number to programs that count heads, and a method to those that ask."""

    _ask: "Callable[..., Result[Profiles]]"

    def __new__(cls, count: int, ask: "Callable[..., Result[Profiles]]") -> Self:
        number = super().__new__(cls, count)
        number._ask = ask
        return number

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    def __call__(self, *paths: PathLike, **options: Any) -> "Result[Profiles]":
        """The scores of every head, over the texts in these files or else a few built-in ones."""
        return self._ask(*paths, **options)
