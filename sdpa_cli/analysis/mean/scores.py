"""The mean of `predict`: of the scores, and of whether the answers match their labels."""

from collections import Counter, defaultdict

import numpy as np

from sdpa_cli.analysis.accuracy import Confusion
from sdpa_cli.analysis.mean.accumulator import Accumulator, Key, count_answer
from sdpa_cli.analysis.mean.moments import GroupedMoments
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import plural
from sdpa_cli.records import Json, Record
from sdpa_cli.records.answers import Prediction
from sdpa_cli.records.estimates_json import entry_record
from sdpa_cli.records.json_form import rounded, to_json
from sdpa_cli.records.means import ScoreMean
from sdpa_cli.text.labels import unknown_labels_message


class ScoreAccumulator(Accumulator):
    def _start(self, first: Record) -> None:
        self._refuse_selection()
        self._moments, self._above_zero = GroupedMoments(), Counter[str | None]()
        self._confusions = defaultdict[str | None, Confusion](Confusion)  # None has all texts
        self._has_scores = False

    def _add(self, where: str, record: Record, key: Key) -> None:
        assert isinstance(record, Prediction)
        if (score := record.score) is not None:
            self._moments.add(np.array([score]), *key)
            self._has_scores = True
        for group in {None, key.group}:
            count_answer(self._confusions[group], record)
            self._above_zero[group] += (score or 0) > 0

    def _result(self, header: Json, notices: list[Notice]) -> ScoreMean:
        accuracy = self._accuracy(self._confusions[None])
        overall: Json = {}
        names = sorted(name for name in self.counts if name is not None)
        groups: list[Json] = [{"name": name, "texts": self.counts[name]} for name in names]
        if self._has_scores:
            estimates = self._moments.estimates()
            overall |= entry_record(estimates, 0)
            overall["share"] = round(self._above_zero[None] / header["texts"], 6)
            for group, numbers in zip(groups, overall.pop("groups", ()), strict=True):
                group |= numbers | {
                    "share": round(self._above_zero[group["name"]] / group["texts"], 6)
                }
            if pairs := self._moments.pair_means():
                means = {name: rounded(np.concatenate(pair)) for name, pair in pairs.items()}
                overall |= {"pairs": len(pairs), "pair_means": means}
            notices += [*self._sample_notices(), *self._pairing_notices(self._moments)]
        elif self._options.paired:
            raise InputError(
                "--paired takes a difference of scores, and these answers have none. Leave it out, "
                "or run `sdpa batch --ask predict` with --answer WORD."
            )
        elif header["settings"].get("only"):
            raise InputError(
                f"These are only the {plural(header['texts'], 'wrong answer')} (--only wrong), so "
                "they have no accuracy. Run `sdpa batch` without --only."
            )
        elif accuracy.unknown_labels and accuracy.accuracy is None:
            raise InputError(unknown_labels_message(accuracy.unknown_labels))
        elif accuracy.accuracy is None:
            raise InputError(
                "These answers have no score to average, and no labels to compare with. "
                "Run `sdpa batch --ask predict` with --answer WORD or --label COLUMN."
            )
        for group in groups:
            group |= to_json(self._accuracy(self._confusions[group["name"]]))
            group |= {"values": self._group_values[group["name"]]} if self._group_values else {}
        return ScoreMean(
            **header,
            **overall,
            **vars(accuracy),
            groups={group["name"]: group for group in groups},
            notices=notices + self._repeated_warnings(),
        )
