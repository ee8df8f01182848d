"""Score the target answer on the unchanged input, and then on each of many variants."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from sdpa_cli.analysis.predict.prediction import input_strings
from sdpa_cli.analysis.predict.task import Metric, Score, Task, input_key, no_shift
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.interventions import CleanRun
from sdpa_cli.engine.run import ModelInput
from sdpa_cli.errors import InputError
from sdpa_cli.models.batch import HookName
from sdpa_cli.options import WhyOptions, messages_record
from sdpa_cli.types.result import SCHEMA, Record

MAX_OPERATIONS = 1e14
"""Floating-point operations for one text: about a quarter of an hour on two cores."""

SLOW = 1e11  # operations. They take about a second, which is worth a progress bar

MakeVariants = Callable[[Metric, CleanRun], Iterable[ModelInput]]


def check_cost(task: Task, count: int, noun: str, layers: float, advice: str) -> float:
    """Estimate the operations for `count` variants that run `layers` each, and refuse too many."""
    sizes, tokens = task.model.sizes, len(task.prompt.tokens)
    # A layer has about 12 matrices of width × width. In a narrow one, the other steps dominate.
    per_token = max(24 * sizes.width**2, 1e5) + 4 * tokens * max(sizes.width, 64)
    operations = count * layers * tokens * per_token
    if task.model.network.causal:
        operations /= 2  # the tokens before a change don't run again
    if operations > MAX_OPERATIONS:
        times = operations / MAX_OPERATIONS
        excess = f"{times:,.1f} times" if times >= 1.1 else "just over"
        raise InputError(
            f"Running {tokens:,} tokens again for each of {count:,} {noun} is {excess} the limit "
            f"of `why`, which is about a quarter of an hour on two cores. Use {advice}."
        )
    return operations


@dataclass(eq=False)
class Experiment:
    """Creating one runs the unchanged input, and keeps the activations named in `save`."""

    task: Task
    plan: Plan
    options: WhyOptions
    save: Collection[HookName] = ()

    def __post_init__(self) -> None:
        task = self.task
        self._runs: dict[Hashable, CleanRun] = {}
        with task.model.running():
            if task.target_reuses_run:
                model_input = task.model_input(task.prompt)
                task.cache[input_key(model_input)] = self._run_once(model_input).states
            self.target = target = task.target()
            # --versus has a metric of its own if it needs another run, as a longer answer does.
            self._metrics = [one for one in (target.metric, target.versus_metric) if one]
            self.clean_runs = [
                self._run_once(metric.model_input(task.prompt, no_shift), metric.queries)
                for metric in self._metrics
            ]
            pairs = zip(self._metrics, self.clean_runs, strict=True)
            (self._clean,) = _combine([one.score([run.input], [run.states]) for one, run in pairs])

    def _run_once(self, model_input: ModelInput, queries: Sequence[int] | None = None) -> CleanRun:
        queries = queries or model_input.read
        if (key := (input_key(model_input), tuple(queries))) not in self._runs:
            self._runs[key] = CleanRun(self.task.model, model_input, queries, self.save)
        return self._runs[key]

    def measure(
        self, make_variants: MakeVariants, count: int, noun: str, operations: float
    ) -> list[Record]:
        """Run `count` variants, and return the outcome of each."""
        scores: list[list[Score]] = []
        is_slow = operations * len(self._metrics) > SLOW
        with self.task.model.progress("Changing", count, noun, is_slow) as show_progress:

            def report(done: float) -> None:
                show_progress(int((len(scores) * count + done) / len(self._metrics)))

            for metric, clean in zip(self._metrics, self.clean_runs, strict=True):
                scores.append(
                    clean.run_variants(make_variants(metric, clean), metric.score, report)
                )
        return [self.outcome(score) for score in _combine(scores)]

    def outcome(self, after: Score | None = None) -> Record:
        """A row's `effect`, `probability` and `flips_to`. By default, those of no change."""
        before, after = self._clean, after or self._clean
        flips_to = None if after.best == before.best else after.best or self.target.answer
        effect = before.score - after.score
        return {"effect": effect, "probability": after.probability, "flips_to": flips_to}

    def record(self, rows: Iterable[Record], **extra: object) -> Record:
        """The JSON record, unrounded, with the largest absolute effect first."""
        task, target, plan = self.task, self.target, self.plan
        options = task.input_options
        is_given = options.generate or options.reply or task.target_options.answer
        return {
            "schema": SCHEMA,
            "model": task.model.name,
            "revision": task.model.revision,
            **input_strings(task),
            **messages_record(task.prompt.roles),
            "task": task.name,
            "answer": target.answer,
            "answer_tokens": list(target.answer_tokens),
            "versus": target.versus,
            "probability": self._clean.probability,
            "score": self._clean.score,
            "model_answer": self._clean.best,
            "subject": target.subject,
            "generate": options.generate,
            "cut_off": target.is_cut_off,
            "first_token_only": task.name == "next" and options.is_chat and not is_given,
            "by": self.options.by,
            "top": self.options.top,
            "attention": plan.kind,
            "layers": plan.layers,
            "heads": plan.heads,
            "pairs": plan.pairs and [list(pair) for pair in plan.pairs],
            **extra,
            "rows": sorted(rows, key=lambda row: (row["effect"] is None, -abs(row["effect"] or 0))),
        }


def _combine(scores: list[list[Score]]) -> list[Score]:
    """Merge the scores of the answer with those of --versus, if it had runs of its own."""
    if len(scores) == 1:
        return scores[0]
    return [answer.against(versus) for answer, versus in zip(*scores, strict=True)]
