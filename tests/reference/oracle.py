"""`predict` from its definitions, with transformers. Nothing here comes from sdpa."""

import inspect
import itertools
import re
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
        self.is_causal = not self.has_two_stacks and type(self.config) in (
            set(transformers.MODEL_FOR_CAUSAL_LM_MAPPING.keys())
            - set(transformers.MODEL_FOR_MASKED_LM_MAPPING.keys())
        )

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

    def reply_ids(self, texts, replies):
        """With a space before them or without, whichever is more probable. Words go alike."""

        def spelt(space, reply):
            return self.tokenizer(space + reply, add_special_tokens=False)["input_ids"]

        def probability(ids):
            return float(self.logs(texts, ids)[range(-len(ids), 0), ids].sum().exp())

        def space_for(reply):
            alike = [one for one in replies if one[0].isalnum()] if reply[0].isalnum() else [reply]
            return max(" ", "", key=lambda s: sum(probability(spelt(s, one)) for one in alike))

        return [spelt("" if self.has_two_stacks else space_for(one), one) for one in replies]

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
        has_cls = self.tokenizer(*texts).sequence_ids()[0] is None and not self.is_causal
        inside = [0] * has_cls + inside  # as in the pipeline, where (0, 0) is no answer
        starts = output.start_logits[0, inside].double().log_softmax(0)
        ends = output.end_logits[0, inside].double().log_softmax(0)
        pairs = itertools.combinations_with_replacement(range(len(inside)), 2)
        pairs = [(first, last) for first, last in pairs if inside[first] or not inside[last]]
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
            if words.strip() or not last:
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
