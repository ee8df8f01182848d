"""`predict` and `why` from their definitions, with transformers. Nothing here comes from sdpa.

Every change is a whole new run of one text: no batches, no cache and no shortcuts.
"""

import inspect
import itertools
import re
from contextlib import ExitStack
from typing import NamedTuple

import torch
import transformers

from tests.reference.peer import OUTPUT_NAMES

UNITS = {
    "word": r"\[MASK\]|<mask>|\w+|\S",
    "sentence": r"[^.\s][^.]*\.",
    "line": r"\S.*",
    "paragraph": r"\S.*(?:\n.+)*",
}
"""These are enough for the plain texts that are asked about."""

CLASSES = {
    "classification": transformers.AutoModelForSequenceClassification,
    "score": transformers.AutoModelForSequenceClassification,
    "tokens": transformers.AutoModelForTokenClassification,
    "question": transformers.AutoModelForQuestionAnswering,
    "mask": transformers.AutoModelForMaskedLM,
    "next": transformers.AutoModelForCausalLM,
}


class Piece(NamedTuple):
    """A word or a longer unit. Part 0 is the text and part 1 the pair."""

    part: int
    start: int
    end: int

    def of(self, texts):
        return texts[self.part][self.start : self.end]

    def overlaps(self, other):
        return self.part == other.part and self.start < other.end and other.start < self.end


def pieces(texts, unit="word"):
    return [
        Piece(part, *found.span())
        for part, text in enumerate(texts)
        for found in re.finditer(UNITS[unit], text)
    ]


def without(texts, piece):
    before, after = texts[piece.part][: piece.start], texts[piece.part][piece.end :]
    shorter = before.rstrip() + after if before else after.lstrip()
    return [shorter if part == piece.part else text for part, text in enumerate(texts)]


def log_odds(log_p):
    return float(log_p - torch.log(-torch.expm1(log_p)))


class Oracle:
    def __init__(self, folder, task):
        self.task = task
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        if task == "similarity":
            from sentence_transformers import SentenceTransformer

            eager = {"attn_implementation": "eager", "dtype": torch.float32}
            self.embedder = SentenceTransformer(str(folder), device="cpu", model_kwargs=eager)
            self.model = self.embedder[0].auto_model
        else:
            kind = CLASSES[task]
            if (
                task == "next"
                and transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
            ):
                kind = transformers.AutoModelForSeq2SeqLM
            self.model, loading = kind.from_pretrained(
                folder, attn_implementation="eager", dtype=torch.float32, output_loading_info=True
            )
            assert not loading["missing_keys"], loading
        self.model.eval()
        self.config = self.model.config
        self.has_two_stacks = bool(self.sites("cross"))

    # Tokens

    def positions(self, texts, piece):
        """The tokens of a piece. One of white space alone goes with the word after it."""
        encoded, found = self.tokenizer(*texts, return_offsets_mapping=True), []
        for place, part in enumerate(encoded.sequence_ids()):
            if part == piece.part:
                rest = texts[part][encoded["offset_mapping"][place][0] :]
                if piece.start <= len(texts[part]) - len(rest.lstrip()) < piece.end:
                    found.append(place)
        return found

    def lettered(self, texts, piece):
        """The tokens that hold some character of a piece."""
        spans = self.tokenizer(*texts, return_offsets_mapping=True)["offset_mapping"]
        return [n for n in self.positions(texts, piece) if spans[n][1] > piece.start]

    def masks(self, texts):
        ids = self.tokenizer(*texts)["input_ids"]
        return [n for n, token in enumerate(ids) if token == self.tokenizer.mask_token_id]

    def passage(self, texts):
        return [n for n, part in enumerate(self.tokenizer(*texts).sequence_ids()) if part == 1]

    def spelling(self, token):
        return self.tokenizer.decode([token]).strip()

    def opening(self):
        settings = self.model.generation_config
        forced = settings.forced_bos_token_id
        return [settings.decoder_start_token_id] + ([] if forced is None else [forced])

    def reply_ids(self, text):
        """Every prompt that is asked about ends in a word."""
        space = " " if text[0].isalnum() and not self.has_two_stacks else ""
        return self.tokenizer(space + text, add_special_tokens=False)["input_ids"]

    # One run

    @torch.inference_mode()
    def run(self, texts, reply=()):
        inputs = dict(self.tokenizer(*texts))
        del inputs["attention_mask"]
        if self.task == "next" and self.has_two_stacks:
            inputs["decoder_input_ids"] = self.opening() + list(reply[:-1])
        elif reply:
            inputs["input_ids"] = inputs["input_ids"] + list(reply[:-1])
        tensors = {name: torch.tensor([values]) for name, values in inputs.items()}
        return self.model(**tensors, output_attentions=True)

    def cosine(self, text, other):
        return float(torch.cosine_similarity(self.embedding(text), other, dim=0))

    def embedding(self, text):
        return self.embedder.encode(text, convert_to_tensor=True).double()

    def class_logs(self, texts):
        logits = self.run(texts).logits[0].double()
        if self.config.problem_type == "multi_label_classification":
            return torch.nn.functional.logsigmoid(logits)
        return logits.log_softmax(0)

    def logs(self, texts, reply=()):
        """[positions, labels or vocabulary]"""
        return self.run(texts, reply).logits[0].double().log_softmax(1)

    def span_logs(self, texts):
        """For the first and the last token of every span of the passage, log P."""
        output, inside = self.run(texts), self.passage(texts)
        starts = output.start_logits[0, inside].double().log_softmax(0)
        ends = output.end_logits[0, inside].double().log_softmax(0)
        pairs = itertools.combinations_with_replacement(range(len(inside)), 2)
        return {(inside[first], inside[last]): starts[first] + ends[last] for first, last in pairs}

    def greedy(self, texts, count):
        reply = []
        while len(reply) < count:
            token = int(self.logs(texts, [*reply, 0])[-1].argmax())
            if token == self.config.eos_token_id:
                break
            reply.append(token)
        return reply

    # predict

    def predict(self, text, pair=None, like=None, top=3):
        """Rows of [answer, probability or score]."""
        texts = [text] if pair is None else [text, pair]
        labels = self.config.id2label
        if self.task == "similarity":
            return [[None, self.cosine(text, self.embedding(like))]]
        if self.task == "score":
            scores = self.run(texts).logits[0].tolist()
            return [[labels[n] if len(scores) > 1 else None, s] for n, s in enumerate(scores)]
        if self.task == "classification":
            return _best(self.class_logs(texts), len(labels), labels.get)
        if self.task == "tokens":
            logs = self.logs(texts)
            firsts = [self.positions(texts, word)[0] for word in pieces(texts)]
            return [_best(logs[first], 1, labels.get)[0] for first in firsts]
        if self.task == "question":
            return self._spans(texts)[:top]
        places = self.masks(texts) if self.task == "mask" else [-1]
        logs = self.logs(texts)
        return [row for place in places for row in _best(logs[place], top, self.spelling)]

    def _spans(self, texts):
        """Spans that differ only in white space count once, with the best of their chances."""
        offsets, rows = self.tokenizer(*texts, return_offsets_mapping=True)["offset_mapping"], {}
        for (first, last), log_p in sorted(self.span_logs(texts).items(), key=lambda s: -s[1]):
            start, end = offsets[first][0], offsets[last][1]
            words = texts[1][start:end]
            if words.strip():
                place = (end - len(words.lstrip()), words.strip())
                rows.setdefault(place, [words.strip(), float(log_p.exp())])
        return list(rows.values())

    # The inside of the model

    def sites(self, kind):
        """The name of each layer's output projection, in one kind of attention."""
        names = [name for name, _ in self.model.named_modules() if name.endswith(OUTPUT_NAMES)]
        names = [name for name in names if "vision" not in name]
        cross = [name for name in names if "EncDec" in name or "encoder_attn" in name]
        decoder = [name for name in names if "decoder." in name and name not in cross]
        own = [name for name in names if name not in cross + decoder]
        return {"cross": cross, "decoder": decoder, "encoder": own, "self": own}[kind]

    def weights(self, output, kind):
        """[layers, heads, queries, keys]"""
        return torch.cat(output["attentions" if kind == "self" else f"{kind}_attentions"])

    def before_projection(self, site, change):
        module = self.model.get_submodule(site)
        return module.register_forward_pre_hook(lambda _, given: change(given[0]))

    def with_mask(self, site, extra):
        """Add to the mask that one layer's attention is given."""
        while True:
            site = site.rpartition(".")[0]
            module = self.model.get_submodule(site)
            signature = inspect.signature(module.forward)
            if names := {"attention_mask", "mask"} & set(signature.parameters):
                break
        (name,) = names

        def add(module, arguments, keywords):
            call = signature.bind(*arguments, **keywords)
            own, length = call.arguments.get(name), call.arguments["hidden_states"].shape[1]
            mask = extra[:, :, :length, :length]
            call.arguments[name] = mask if own is None else torch.minimum(own, mask)
            return call.args, call.kwargs

        return module.register_forward_pre_hook(add, with_kwargs=True)


def _best(logs, count, name):
    best = logs.topk(count)
    return [[name(int(n)), float(log.exp())] for log, n in zip(*best, strict=True)]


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
            return oracle.reply_ids(name)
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
