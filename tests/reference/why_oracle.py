"""`why` from its definitions. Every change is a whole new run: no batches, cache or shortcuts."""

import itertools
from contextlib import ExitStack

import torch

from tests.reference.oracle import Piece, log_odds, pieces, without


class Why:
    """One question. `layer` and `head` are lists, and `focus` counts words or masks from 0."""

    def __init__(self, oracle, text, pair=None, **options):
        self.oracle, self.task, self.options = oracle, oracle.task, options
        self.texts = [text] if pair is None else [text, pair]
        self.fixed = []  # the pieces that can't be deleted
        self.focus = options.get("focus", 0)
        if self.task == "similarity":
            self.other = oracle.embedding(options.get("like", text))
        if self.task == "tokens":
            self.fixed = [pieces(self.texts)[self.focus]]
        if self.task == "mask":
            mask = oracle.tokenizer.mask_token
            self.fixed = [word for word in pieces(self.texts) if word.of(self.texts) == mask]

        named = options.get("answer", options.get("target"))
        self.answers = [self._best() if named is None else self._named(named)]
        if "versus" in options:
            self.answers.append(self._named(options["versus"]))
        if self.task == "question":
            self.fixed = self.answers

        self.kind = "self"
        if oracle.has_two_stacks:
            self.kind = options.get("attention", "encoder" if options["by"] == "link" else "cross")
        self.weights = oracle.weights(self._run(self.texts, self.answers[0]), self.kind)
        self.layers = options.get("layer", range(self.weights.shape[0]))
        self.heads = options.get("head", range(self.weights.shape[1]))
        self.before = self.score(self.texts)

    def _best(self):
        oracle, texts = self.oracle, self.texts
        if self.task in ("score", "similarity"):
            return 0
        if self.task == "next":
            return oracle.greedy(texts, self.options.get("generate", 1))
        if self.task == "question":
            return self._named(oracle.predict(*texts)[0][0])
        return int(self._choice_logs(texts, None).argmax())

    def _named(self, name):
        oracle = self.oracle
        if self.task == "next":
            named = [self.options.get(key) for key in ("answer", "target", "versus")]
            replies = [one for one in named if one is not None]
            return oracle.reply_ids(self.texts, replies)[replies.index(name)]
        if self.task == "question":
            assert self.texts[1].count(name) == 1
            start = self.texts[1].index(name)
            return Piece(1, start, start + len(name))
        if self.task == "mask":
            (token,) = oracle.tokenizer(f" {name}", add_special_tokens=False)["input_ids"]
            return token
        return {label: n for n, label in oracle.config.id2label.items()}[name]

    def _run(self, texts, answer):
        return self.oracle.run(texts, answer if self.task == "next" else ())

    def _moved(self, piece, texts, deleted):
        if deleted and deleted.part == piece.part and deleted.start < piece.start:
            lost = len(self.texts[piece.part]) - len(texts[piece.part])
            return Piece(piece.part, piece.start - lost, piece.end - lost)
        return piece

    def _choice_logs(self, texts, deleted):
        oracle = self.oracle
        if self.task == "classification":
            return oracle.class_logs(texts)
        if self.task == "mask":
            return oracle.logs(texts)[oracle.masks(texts)[self.focus]]
        word = self._moved(self.fixed[0], texts, deleted)
        return oracle.logs(texts)[oracle.positions(texts, word)[0]]

    def _value(self, texts, answer, deleted=None):
        """log P of an answer; or the number itself, where the model gives no probability."""
        oracle = self.oracle
        if self.task == "similarity":
            return oracle.cosine(texts[0], self.other)
        if self.task == "score":
            return oracle.run(texts).logits[0, answer]
        if self.task == "next":
            return oracle.logs(texts, answer)[range(-len(answer), 0), answer].sum()
        if self.task == "question":
            own = oracle.lettered(texts, self._moved(answer, texts, deleted))
            return oracle.span_logs(texts)[own[0], own[-1]]
        return self._choice_logs(texts, deleted)[answer]

    def _joined(self, values):
        if self.task in ("score", "similarity"):
            return float(values[0])
        return log_odds(values[0]) if len(values) == 1 else float(values[0] - values[1])

    def score(self, texts, deleted=None):
        return self._joined([self._value(texts, answer, deleted) for answer in self.answers])

    def found(self):
        by, probability = self.options["by"], None
        if self.task not in ("score", "similarity"):
            probability = float(self._value(self.texts, self.answers[0]).exp())
        changes = {"head": self._heads, "link": self._links}.get(by, self._deletions)
        return {"score": self.before, "probability": probability, **changes()}

    def _deletions(self):
        units, effects = pieces(self.texts, self.options["by"]), []
        for unit in units:
            shorter = without(self.texts, unit)
            stays = any(map(unit.overlaps, self.fixed)) or not shorter[unit.part]
            effects.append(None if stays else self.before - self.score(shorter, unit))
        shares = self.weights[self.layers][:, self.heads][:, :, self._read()].mean(dim=(0, 1, 2))
        received = [float(shares[self.oracle.positions(self.texts, u)].sum()) for u in units]
        return {"effects": effects, "attention": received}

    def _read(self):
        """The positions where the answer is read."""
        oracle, texts, count = self.oracle, self.texts, self.weights.shape[2]
        if self.task == "next":
            return list(range(count - len(self.answers[0]), count))
        if self.task == "mask":
            return [oracle.masks(texts)[self.focus]]
        if self.task == "tokens":
            return oracle.positions(texts, self.fixed[0])[:1]
        if self.task == "question":
            own = oracle.lettered(texts, self.answers[0])
            return [own[0], own[-1]]
        places = {"first": [0], "last": [count - 1], "all": list(range(count))}
        return places[self.options["read"]]

    def _heads(self):
        sites = self.oracle.sites(self.kind)
        return {"effects": [[self._head(sites[n], h) for h in self.heads] for n in self.layers]}

    def _head(self, site, head):
        values = []
        for answer in self.answers:
            theirs = self._output_on_the_other_text(site, answer)

            def replace(mixed, theirs=theirs):
                by_head = mixed.clone().unflatten(-1, (self.weights.shape[1], -1))
                if theirs is None:
                    by_head[:, :, head] = 0
                else:
                    by_head[:, :, head] = theirs.reshape(by_head.shape)[:, :, head]
                return by_head.flatten(-2)

            with self.oracle.before_projection(site, replace):
                values.append(self._value(self.texts, answer))
        return self.before - self._joined(values)

    def _output_on_the_other_text(self, site, answer):
        if "against" not in self.options:
            return None
        seen = []
        with self.oracle.before_projection(site, seen.append):
            self._run([self.options["against"], *self.texts[1:]], answer)
        return seen[0]

    def _links(self):
        words = [self.oracle.positions(self.texts, word) for word in pieces(self.texts)]
        return {"effects": [[self._link(queries, keys) for keys in words] for queries in words]}

    def _link(self, queries, keys):
        """None where there is no such link, or a query would be left with nothing to look at."""
        visible = self.weights[self.layers][:, self.heads][:, :, queries] > 0
        inside = visible[..., keys].sum(-1)
        if not inside.any() or (inside == visible.sum(-1)).any():
            return None
        extra = torch.zeros(1, self.weights.shape[1], 128, 128)
        for head, query in itertools.product(self.heads, queries):
            extra[0, head, query, keys] = torch.finfo(torch.float32).min
        sites = self.oracle.sites(self.kind)
        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(self.oracle.with_mask(sites[layer], extra))
            cut = self.oracle.weights(self._run(self.texts, self.answers[0]), self.kind)
            assert not cut[self.layers][:, self.heads][:, :, queries][..., keys].any()
            return self.before - self.score(self.texts)
