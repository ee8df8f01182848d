"""`load`, and the `Model` that it returns, with one method for each command.

A method's keywords are the options of its command, and `batch` reads them from its signature.
Each method imports its analysis when it is called, so that `sdpa show` starts quickly.
"""

import json
import os
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, runtime_checkable

from sdpa_cli.analysis.show import (
    Suggestion,
    attention_in_threads,
    attention_maps,
    head_suggestion,
)
from sdpa_cli.api.arguments import (
    TEXT_AND_MESSAGES,
    ChatMessages,
    PathLike,
    as_path,
    as_phrases,
    as_text,
    as_texts,
    check_type,
    checked,
    collect,
    load_conversation,
    one_or_many,
)
from sdpa_cli.api.result import Result
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.names import ALIASES
from sdpa_cli.commands import BY_NAME
from sdpa_cli.engine import loading
from sdpa_cli.engine.inputs import make_plan
from sdpa_cli.errors import FetchError, InputError, Listener, Notice, OutputError
from sdpa_cli.messages import STDERR
from sdpa_cli.models.network import has_classifier
from sdpa_cli.options import (
    By,
    Conversation,
    Each,
    HeadScore,
    Indices,
    InputOptions,
    Level,
    Method,
    ModelOptions,
    Patch,
    Piece,
    ReadOptions,
    RenderOptions,
    Rows,
    Selection,
    Special,
    Split,
    Stack,
    Style,
    TargetOptions,
    TaskName,
    Theme,
    View,
    WhyOptions,
    non_defaults,
)
from sdpa_cli.render.formats import output_needs

if TYPE_CHECKING:
    from sdpa_cli.analysis.diff import Difference
    from sdpa_cli.analysis.explain.head import Explanation
    from sdpa_cli.analysis.explain.layer import LayerExplanation
    from sdpa_cli.analysis.find import Ranking
    from sdpa_cli.analysis.heads import Profiles
    from sdpa_cli.analysis.predict.prediction import Prediction
    from sdpa_cli.analysis.probe import Relations
    from sdpa_cli.analysis.show import CachedPass
    from sdpa_cli.analysis.why.attribution import Attribution
    from sdpa_cli.api.bulk import Bulk, BulkShow

FALLBACK = Notice(
    "fallback", "The default model couldn't be fetched, so this is a fallback.", general=True
)


@runtime_checkable
class Saveable(Protocol):
    """A model or a tokenizer of transformers, PEFT or sentence-transformers."""

    def save_pretrained(self, folder: str, /) -> object: ...


def _save_into(folder: str, thing: Saveable) -> str:
    """Working from a saved copy, sdpa never touches torch or the live weights."""
    try:
        thing.save_pretrained(folder)
    except OSError as error:
        raise OutputError(f"Can't write a temporary copy: {error}. Set TMPDIR.") from error
    return folder


def load(
    model: PathLike | Saveable | None = None,
    revision: str | None = None,
    *,
    tokenizer: PathLike | Saveable | None = None,
    base: PathLike | None = None,
    no_positions: bool = False,
    may_fall_back: bool = False,
    listener: Listener = STDERR,
) -> "Model":
    """Load a model or a LoRA adapter, downloading it if it isn't in the cache.

    Args:
        model: An alias such as "bert", a Hub id, a folder, a GGUF file, or a transformers model in
            memory. Default: $SDPA_MODEL, or "minilm".
        revision: A branch, tag or commit of a Hub model.
        tokenizer: Another model or folder to take the tokenizer from, or one in memory.
        base: The model under a LoRA adapter. Default: the one that the adapter names.
        no_positions: Leave the positional encoding out of the "textbook" model.
        may_fall_back: Use the untrained "textbook" model if the default can't be downloaded.
        listener: Receives warnings and progress. By default they go to standard error.
    """
    if isinstance(revision, Saveable) or (revision and isinstance(model, Saveable)):
        raise InputError(
            "The second argument of load() is a revision on the Hub. For a tokenizer, write "
            "load(model, tokenizer=tokenizer)."
        )
    if isinstance(model, Saveable) or isinstance(tokenizer, Saveable):
        return _load_from_memory(model, revision, tokenizer, base, listener)
    check_type("no_positions", no_positions, bool)
    name = os.environ.get("SDPA_MODEL") if model is None else as_path(model)
    tokenizer, base = (None if part is None else as_path(part) for part in (tokenizer, base))
    options = ModelOptions(
        name or None, revision or None, tokenizer or None, base or None, no_positions
    )
    flags = non_defaults(options)
    try:
        loaded = loading.load_model(options, listener)
    except FetchError as error:
        if flags or not may_fall_back:
            raise
        listener.warn(f"{error.cause} Falling back on the untrained textbook model.")
        loaded = loading.textbook(FALLBACK)
    return Model(replace(loaded, flags=flags, listener=listener))


def _load_from_memory(
    model: PathLike | Saveable | None,
    revision: str | None,
    tokenizer: PathLike | Saveable | None,
    base: PathLike | None,
    listener: Listener,
) -> "Model":
    """Load from a temporary folder, which is removed along with the model."""
    from tempfile import TemporaryDirectory

    folder, name = TemporaryDirectory(prefix="sdpa-", ignore_cleanup_errors=True), None
    if isinstance(tokenizer, Saveable):
        tokenizer = _save_into(folder.name, tokenizer)
    if isinstance(model, Saveable):
        _refuse_hooks(model)
        name, origin = f"{type(model).__name__} in memory", getattr(model, "name_or_path", None)
        model = _save_into(folder.name, model)
        if not (tokenizer or origin or Folder(model, None, Path(model)).has_tokenizer()):
            raise InputError("Give the model's tokenizer too: load(model, tokenizer=tokenizer).")
        tokenizer = None if tokenizer == model else tokenizer or origin
    opened = load(model, revision, tokenizer=tokenizer, base=base, listener=listener)
    weakref.finalize(opened.loaded.network, folder.cleanup)
    if not name:
        return opened
    return Model(replace(opened.loaded, name=name, flags={"model": "SAVED_MODEL"}))


def _refuse_hooks(model: Saveable) -> None:
    """A saved copy has the weights alone. The libraries' own hooks change no number."""
    for name, module in getattr(model, "named_modules", tuple)():
        changes = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        changes += [vars(module)["forward"]] if "forward" in vars(module) else []
        for change in changes:
            owner = str(getattr(getattr(change, "func", change), "__module__", ""))
            if owner.partition(".")[0] not in ("transformers", "peft", "accelerate"):
                raise InputError(
                    f"{name or 'The model'} has a forward hook, or a forward method of your own. "
                    "sdpa runs only the weights, so it would give other numbers than your model "
                    "does. Remove the hook before load(), or save the attention that your model "
                    "gives as .npy, and draw it with `sdpa render`."
                )


class Model:
    """A loaded model. `name` is its name, and `layers` and `heads` are its sizes.

    A keyword has the same meaning in every method that takes it. `attention` describes the
    shared ones. Given a list of texts, a method returns a list. A wrong text, option or path
    raises `SdpaError`.
    """

    def __init__(self, loaded: loading.LoadedModel) -> None:
        self.loaded, self.name, self.layers = loaded, loaded.name, loaded.sizes.layers

    def __repr__(self) -> str:
        return f"<sdpa model {self.name}: {self.layers} layers × {self.heads} heads>"

    @checked()
    def attention(
        self,
        text: str | Iterable[str] | None = None,
        *,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        messages: ChatMessages | None = None,
        generate: int | None = None,
        target: str | None = None,
        attention: Stack | None = None,
        truncate: bool = False,
        layer: Indices = "all",
        head: Indices = "all",
        each: Each | None = None,
        view: View = "weights",
        level: Level = "word",
        special: Special = "column",
        focus: str | None = None,
        rows: Rows | None = None,
        head_links: bool = False,
        style: Style = "heatmap",
        top: int = 1,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
        all: bool = False,
        formats: Sequence[str] = ("npz",),
    ) -> Any:  # a Result[Attention], or a list of them
        """Return the attention map of a text, as `sdpa show` does.

        The result has the labels `queries` and `keys`, and `weights` [queries, keys], or with
        `each` [maps, queries, keys]. Many texts (a list, an array or a table's column) are run in
        batches on all cores, and give a list of results.

        Input:
            pair: A second segment, for models trained on pairs.
            bos: Put the model's start token first, where its tokenizer adds none.
            chat: Wrap the text in the model's chat template.
            system: A system prompt. Implies `chat`.
            messages: A conversation in place of the text: dicts with role and content, or a path.
            generate: Continue greedily for up to this many tokens.
            target: The model's reply, fed in as if it had been generated (teacher forcing).
            attention: Which attention of an encoder-decoder. Default: cross, given an output.
            truncate: Cut a text that is too long at a word, instead of refusing it.

        Selection:
            layer: Layers, from 0: 3, [0, 2], "4-7", -1 or "all".
            head: Heads, written the same way; or exact heads: "9.9,10.7" or [(9, 9), (10, 7)].
            each: One map for each layer or each head, instead of their mean.
            view: Raw weights; weights times the norm of what they carry; or attention rollout.
            level: What a row or a column is.
            special: Sum tokens such as [CLS] in one column, keep them, or drop them and rescale.
            focus: Only the row of this word or phrase. "dog#2" is the second dog, "@4" index 4.
            rows: Only the rows of this part of the input.
            head_links: Also keep each word's clearest link in one head, in `head_links`.

        Output (`Result.save` can override all but `formats`):
            style: A matrix, lines between words, shaded text, or a ranked list.
            top: How many links to list for each word.
            cmap, vmax: A matplotlib colour map, and the weight at the top of its scale.
            theme, title, dpi: Colours, a title in place of the text, and a PNG's resolution.
            no_notes: Draw only the plot, its labels and its key.
            all: Print every line of a long text's table, not just a screenful.
            formats: The formats that you will save. A map too large for them is then refused
                before the model runs, and "html" needs no second forward pass.
        """
        keywords = locals()
        selection, render_options = collect(Selection, keywords), collect(RenderOptions, keywords)
        needs = output_needs(formats, render_options)
        if (texts := as_texts(text)) is not None:
            if messages is not None:
                raise InputError(TEXT_AND_MESSAGES)
            plan = make_plan(self.loaded, collect(InputOptions, keywords), selection)
            results = attention_in_threads(self.loaded, plan, texts, needs)
            return [Result(result, render_options, self.loaded.listener) for result in results]

        text, input_options = self._read_input("attention", keywords)
        plan = make_plan(self.loaded, input_options, selection)
        result = attention_maps(self.loaded, plan, text, needs._replace(head_links=True))

        def suggest() -> Suggestion | None:
            if has_classifier(self.loaded.weights):
                from sdpa_cli.analysis.predict.prediction import answer_hint

                if hint := answer_hint(self.loaded, text, input_options):
                    return hint
            return head_suggestion(result.result, plan, self.loaded.flags)

        result.suggest = suggest
        return Result(result, render_options, self.loaded.listener)

    @one_or_many
    @checked()
    def diff(
        self,
        text: str | Iterable[str] | None = None,
        other: "str | Model | None" = None,
        *,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        messages: ChatMessages | None = None,
        generate: int | None = None,
        target: str | None = None,
        attention: Stack | None = None,
        truncate: bool = False,
        layer: Indices = "all",
        head: Indices = "all",
        each: Each | None = None,
        view: View = "weights",
        level: Level = "word",
        special: Special = "column",
        focus: str | None = None,
        rows: Rows | None = None,
        style: Style = "heatmap",
        top: int = 1,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
        all: bool = False,
        formats: Sequence[str] = ("npz",),
    ) -> "Result[Difference]":
        """Compare attention with that on another text, or of another model, as `sdpa diff` does.

        `weights` is the second map minus the first, with words matched in order. `distances`
        [layers, heads] says how far each head moved. The keywords are those of `attention`.
        """
        keywords = locals()
        from sdpa_cli.analysis.diff import diff

        text, input_options = self._read_input("diff", keywords)
        if isinstance(other, Model):
            second = other.loaded, text
        elif isinstance(other, str) and (other not in ALIASES or other in text):
            second = self.loaded, other
        else:
            raise InputError(
                'diff() takes a text, and then another text or another model: diff("she left", '
                '"he left") or diff(text, load("sst2")).'
            )
        selection, render_options = collect(Selection, keywords), collect(RenderOptions, keywords)
        needs = output_needs(formats, render_options)
        result = diff([(self.loaded, text), second], input_options, selection, needs)
        result.listed = max(result.listed, top)
        return Result(result, render_options, self.loaded.listener)

    @one_or_many
    @checked(ignore="all")
    def predict(
        self,
        text: str | Iterable[str] | None = None,
        *,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        messages: ChatMessages | None = None,
        generate: int | None = None,
        truncate: bool = False,
        task: TaskName | None = None,
        like: str | None = None,
        answer: str | None = None,
        versus: str | None = None,
        focus: str | None = None,
        each: Literal["layer"] | None = None,
        top: int | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
    ) -> "Result[Prediction]":
        """Return the model's answer to a text, as `sdpa predict` does.

        The result has the best `answer`, its `probability`, and all listed answers in `rows`.

        Args:
            task: What to predict. Default: inferred from the checkpoint and the text.
            like: For an embedding model, the text to compare with.
            answer, versus: Also give the `probability` and `score` of this answer, as `why` does.
                For task="likelihood", `versus` is another text.
            each: "layer" for the logit lens: the answers after each layer, in `layers`.
            focus: Only this word of a token classifier, or this one of several masks.
            top: How many answers to list.

        The other keywords are those of `attention`.
        """
        keywords = locals()
        from sdpa_cli.analysis.predict.prediction import predict

        text, input_options = self._read_input("predict", keywords)
        target_options = collect(TargetOptions, keywords)
        render_options = collect(RenderOptions, keywords | {"top": 1})
        result = predict(self.loaded, text, input_options, target_options, top, each == "layer")
        return Result(result, render_options, self.loaded.listener)

    @one_or_many
    @checked(ignore="all")
    def why(
        self,
        text: str | Iterable[str] | None = None,
        *,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        messages: ChatMessages | None = None,
        generate: int | None = None,
        target: str | None = None,
        attention: Stack | None = None,
        truncate: bool = False,
        task: TaskName | None = None,
        like: str | None = None,
        answer: str | None = None,
        versus: str | None = None,
        focus: str | None = None,
        from_: str | None = None,
        to: str | None = None,
        at: str | None = None,
        by: By = "word",
        method: Method = "occlusion",
        runs: int | None = None,
        seed: int = 0,
        phrases: Sequence[str] | None = None,
        within: str | None = None,
        together: bool = False,
        each: Piece | None = None,
        against: str | None = None,
        patch: Patch = "output",
        through: str | None = None,
        layer: Indices = "all",
        head: Indices = "all",
        top: int | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
    ) -> "Result[Attribution[Any]]":
        """Measure what the model's answer depends on, as `sdpa why` does.

        It changes the text or the model, and runs it again. An effect is the answer's `score`
        (usually its log-odds) minus the score after the change. `effects` is in the text's order,
        or [queries, keys] for links, [layers, heads], [layers] for MLPs, or [layers, words].

        What to change:
            by: A unit of text such as "word", or "part" for documents: delete it (occlusion).
                "link": hide one word from another (attention knockout).
                "head" or "mlp": set its output to zero (zero-ablation).
                "layer": patch the residual stream at each word. It needs `against`.
            phrases: Stretches of the text to use as the units. All else stays.
            within: Only the units of this part, such as "text", "pair" or "system".
            together: Change all that is chosen at once, for one row.
            against: Take the values from this text, which must have as many tokens, instead of
                zeros (activation patching).
            patch: Which activation of each head to patch.
            through: Path patching: to these heads, such as "9.9,10.0", or to "logits".

        How to measure:
            method: "occlusion" changes one thing at a time. "shapley" gives Shapley values.
            runs, seed: The most runs. With too few for exact Shapley values, they are sampled.
            each: Explain each sentence or word of a reply, and give its sources in `replies`.

        What to explain:
            answer: The label, word or reply. Default: the model's best.
            versus: Score the answer against this one, instead of against all others.
            from_, to, at: The attention from one word to another, in a head such as "1.3".
            layer, head: The heads to knock out, ablate or patch.
            top: How many of the largest effects to print. `rows` always has all.

        The other keywords are those of `predict` and `attention`.
        """
        keywords = locals()
        from sdpa_cli.analysis.why import why

        text, input_options = self._read_input("why", keywords)
        target_options = collect(TargetOptions, keywords)
        why_options = collect(WhyOptions, keywords | {"phrases": as_phrases(phrases)})
        render_options = collect(RenderOptions, keywords | {"top": 1})
        result = why(self.loaded, text, input_options, target_options, why_options)
        return Result(result, render_options, self.loaded.listener)

    @one_or_many
    @checked(ignore="style top")
    def explain(
        self,
        text: str | Iterable[str] | None = None,
        *,
        all_heads: bool = False,
        why_scale: bool = False,
        all: bool = False,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        messages: ChatMessages | None = None,
        generate: int | None = None,
        target: str | None = None,
        attention: Stack | None = None,
        truncate: bool = False,
        layer: Indices = "all",
        head: Indices = "all",
        level: Level = "word",
        focus: str | None = None,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
        formats: Sequence[str] = ("npz",),
    ) -> "Result[Explanation | LayerExplanation]":
        """Work through the attention formula for one head, as `sdpa explain` does.

        The result has the arrays `q`, `k`, `v`, `dot`, `scores`, `weights` and `output`, with a
        row for each token. With `all_heads`, it shows how the heads of one layer are concatenated
        and projected by W_O. `why_scale` adds the weights that unscaled scores would give. The
        other keywords are those of `attention`.
        """
        keywords = locals()
        from sdpa_cli.analysis.explain import explain, explain_layer

        text, input_options = self._read_input("explain", keywords)
        render_options = collect(RenderOptions, keywords)
        plan = make_plan(self.loaded, input_options, collect(Selection, keywords))
        model = self.loaded.for_whole_maps("`explain`")
        needs = output_needs(formats, render_options)
        if all_heads:
            return Result(
                explain_layer(model, plan, text, needs), render_options, self.loaded.listener
            )
        result = replace(explain(model, plan, text, needs), why_scale=why_scale)
        return Result(result, render_options, self.loaded.listener)

    @one_or_many
    @checked(ignore="style all")
    def find(
        self,
        text: str | Iterable[str] | None = None,
        from_: str | None = None,
        to: str | None = None,
        *,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        messages: ChatMessages | None = None,
        generate: int | None = None,
        target: str | None = None,
        attention: Stack | None = None,
        truncate: bool = False,
        layer: Indices = "all",
        head: Indices = "all",
        view: View = "weights",
        level: Level = "word",
        special: Special = "column",
        rows: Rows | None = None,
        top: int = 10,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
    ) -> "Result[Ranking]":
        """Rank the heads by how much the word `from_` attends to `to`, as `sdpa find` does.

        Words are named as for `focus`. Without `to`, each head's strongest link counts. `rows` has
        the `top` best heads, and `scores` is [layers, heads]. The other keywords are those of
        `attention`.
        """
        keywords = locals()
        from sdpa_cli.analysis.find import LinkQuery, find, plan_to_find

        check_type("from_", from_, str)
        check_type("to", to, str | None)
        text, input_options = self._read_input("find", keywords)
        render_options = collect(RenderOptions, keywords | {"top": 1})
        plan = plan_to_find(self.loaded, input_options, collect(Selection, keywords))
        result = find(self.loaded, plan, text, LinkQuery(str(from_), to, top))
        return Result(result, render_options, self.loaded.listener)

    @property
    def heads(self) -> "Heads":
        """The number of heads in a layer. Call it, as `model.heads()`, to score every head."""
        return Heads(self)

    @checked(ignore="style all")
    def probe(
        self,
        file: PathLike,
        *,
        column: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        truncate: bool = False,
        top: int | None = None,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
    ) -> "Result[Relations]":
        """Find the head that best tracks each relation in a labelled file, as `sdpa probe` does.

        The file is a CoNLL-U treebank, or CSV or JSON Lines with the columns text, from, to and
        optionally relation. The result has `rows` and `accuracies`. `top` is how many relations to
        list. The other keywords are those of `heads` and `attention`.
        """
        keywords = locals()
        from sdpa_cli.analysis.probe import probe

        path, read_options = as_path(file), collect(ReadOptions, keywords)
        render_options = collect(RenderOptions, keywords | {"top": 1})
        model = self.loaded.for_whole_maps("`probe`")
        result = probe(model, path, read_options, truncate=truncate, top=top)
        return Result(result, render_options, self.loaded.listener)

    @checked()
    def keep(
        self,
        text: str | None = None,
        *,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        messages: ChatMessages | None = None,
        generate: int | None = None,
        target: str | None = None,
        attention: Stack | None = None,
        truncate: bool = False,
        between_layers: Callable[[], None] = lambda: None,
    ) -> "CachedPass":
        """Run a text once and cache every layer's attention, so that any map is then immediate.

        `between_layers` is called after each layer, and may raise to cancel the pass. The other
        keywords are those of `attention`.
        """
        keywords = locals()
        from sdpa_cli.analysis.show import CachedPass

        text, input_options = self._read_input("keep", keywords)
        return CachedPass(self.loaded, text, input_options, between_layers)

    @checked()
    def bulk(
        self,
        formats: Sequence[str] = ("npz",),
        *,
        pair: str | None = None,
        bos: bool = False,
        chat: bool = False,
        system: str | None = None,
        generate: int | None = None,
        target: str | None = None,
        attention: Stack | None = None,
        truncate: bool = False,
        layer: Indices = "all",
        head: Indices = "all",
        each: Each | None = None,
        view: View = "weights",
        level: Level = "word",
        special: Special = "column",
        focus: str | None = None,
        rows: Rows | None = None,
        head_links: bool = False,
        style: Style = "heatmap",
        top: int = 1,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
        all: bool = False,
    ) -> "BulkShow":
        """Check the options of `attention` once, and return an object that runs many texts."""
        keywords = locals()
        from sdpa_cli.api.bulk import BulkShow

        records = (collect(record, keywords) for record in (InputOptions, Selection, RenderOptions))
        return BulkShow(self, BY_NAME["show"], formats, non_defaults(*records))

    def bulk_of(
        self, ask: str, formats: Sequence[str], options: dict[str, Any], varying: Collection[str]
    ) -> "Bulk":
        """Like `bulk`, for any command of `batch --ask`. Each text sets the `varying` options."""
        from sdpa_cli.api.bulk import SUBCLASSES, Bulk

        return SUBCLASSES.get(ask, Bulk)(self, BY_NAME[ask], formats, options, varying)

    def _read_input(self, method: str, keywords: Mapping[str, Any]) -> tuple[str, InputOptions]:
        """Return the text and the input options among a method's arguments.

        A conversation is read here. Its last user message is then the text.
        """
        text, messages = keywords["text"], keywords.get("messages")
        if messages is not None and not isinstance(messages, Conversation):
            if text is not None:
                raise InputError(TEXT_AND_MESSAGES)
            messages = load_conversation(messages, None, self.loaded.listener)
        if text is None and messages is not None:
            text = messages.strings["text"]
        return as_text(text, method), replace(collect(InputOptions, keywords), messages=messages)


class Heads(int):
    """`model.heads`: the number of heads in a layer, which can also be called like a method."""

    _model: Model

    def __new__(cls, model: Model) -> Self:
        heads = super().__new__(cls, model.loaded.sizes.heads)
        heads._model = model
        return heads

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    @checked(ignore="style all")
    def __call__(
        self,
        *paths: PathLike | Iterable[str],
        sort: HeadScore | None = None,
        top: int | None = None,
        split: Split = "line",
        column: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        truncate: bool = False,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int = 144,
        no_notes: bool = False,
    ) -> "Result[Profiles]":
        """Score every head for known patterns, such as induction, as `sdpa heads` does.

        The result has `rows`, and `scores`, which maps each pattern to an array [layers, heads].

        Args:
            paths: Files or folders of texts, or lists of texts. Default: built-in paragraphs.
            sort, top: The score to rank the heads by, and how many to list.
            split: What one text is in a plain text file.
            column: The column of a table that holds the texts.
            sheet: The sheet of a workbook.
            encoding: The encoding of the files. Default: detected.

        The other keywords are those of `Model.attention`.
        """
        keywords = locals()
        from tempfile import TemporaryDirectory

        from sdpa_cli.analysis.heads import heads

        read_options = collect(ReadOptions, keywords)
        render_options = collect(RenderOptions, keywords | {"top": 1})
        model = self._model.loaded.for_whole_maps("`heads`")
        with TemporaryDirectory() as folder:
            files = [
                _as_file(given, Path(folder, f"list-{n}.jsonl")) for n, given in enumerate(paths)
            ]
            result = heads(model, files, read_options, truncate=truncate, sort=sort, top=top)
        return Result(result, render_options, model.listener)


def _as_file(given: object, spare: Path) -> str:
    """A path as it is, or a list of texts written to the `spare` one."""
    if (texts := as_texts(given)) is None:
        return as_path(given)
    spare.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return str(spare)
