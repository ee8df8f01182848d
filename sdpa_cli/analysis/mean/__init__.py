"""`render --mean`: average a stream of saved results, holding only running sums."""

from collections.abc import Iterable

from sdpa_cli.analysis.mean.accumulator import Accumulator
from sdpa_cli.analysis.mean.heads import HeadAccumulator
from sdpa_cli.analysis.mean.scores import ScoreAccumulator
from sdpa_cli.analysis.mean.words import WordAccumulator
from sdpa_cli.analysis.saved import MapOptions, read_result
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import plural
from sdpa_cli.options import MeanOptions
from sdpa_cli.readers import saved
from sdpa_cli.records import Json, Record
from sdpa_cli.records.means import Mean


def average(
    name: str,
    records: Iterable[tuple[str, Json]],
    group: str | None,
    options: MeanOptions,
    map_options: MapOptions,
    listener: Listener,
) -> Mean:
    """Average records. Each comes with its location, for error messages.

    `group` is a kept column, or two with a comma between them.
    """
    if options.paired is not None and group is None:
        raise InputError("--paired compares two groups. Name their column with --group.")
    accumulator, failed, first_failure, repeated = None, 0, "", 0
    with listener.progress("Averaging", lambda: None) as show:
        for done, (where, record) in enumerate(records, 1):
            with saved.report_damage(where):
                saved.check_schema(where, record)
                if saved.is_failure(record):
                    failed, first_failure = failed + 1, first_failure or _failure(record)
                    continue
                if record.get("repeated"):
                    repeated += 1
                    continue
                result, settings = _read(where, record)
                if accumulator is None:
                    kind = _accumulator_for(settings, options)
                    accumulator = kind(where, result, settings, group, options, map_options)
                accumulator.add(where, result, settings)
            show(done)
    if accumulator is None:
        cause = f" All its texts had failed. The first: {first_failure}" if failed else ""
        raise InputError(f"{name} holds no result.{cause}")

    notices = []
    if failed:
        text = (
            f"{failed:,} of {plural(failed + accumulator.counts.total(), 'text')} had failed, and "
            f"{'is' if failed == 1 else 'are'} left out. The first: {first_failure}"
        )
        notices.append(Notice("failed", text))
    if repeated:
        text = (
            f"Left out: {plural(repeated, 'text')} of an input that has gone, which another input "
            "has too. `sdpa batch --prune` removes them."
        )
        notices.append(Notice("repeated", text))
    return accumulator.finish(failed, notices)


def _accumulator_for(settings: Json, options: MeanOptions) -> type[Accumulator]:
    if settings.get("by") == "word":
        return WordAccumulator
    if options.answer is not None or options.min_count is not None:
        raise InputError(
            "--answer and --min-count are for the mean of `why` by word. Leave them out."
        )
    return ScoreAccumulator if settings["command"] == "predict" else HeadAccumulator


def _failure(record: Json) -> str:
    source = record.get("source")
    return (f"{source['file']}:{source['line']}: " if source else "") + str(record["error"])


def _read(where: str, record: Json) -> tuple[Record, Json]:
    """Return a record's result, and all the settings that the other records must share."""
    result = read_result(where, record)
    try:
        settings = result.mean_settings()
    except InputError as error:
        raise InputError(f"{where} can't be averaged. {error}") from None
    shared = {
        "command": result.command_name,
        "model": record["model"],
        "revision": record.get("revision"),
    }
    return result, shared | settings | ({"only": True} if "only" in record else {})
