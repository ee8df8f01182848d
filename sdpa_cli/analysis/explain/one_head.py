"""One head of a real forward pass, laid open."""

from functools import partial

import numpy as np

from sdpa_cli.analysis.explain.example import example_of, rule
from sdpa_cli.analysis.explain.lesson import Explanation
from sdpa_cli.analysis.explain.working import Head, Problem, usual_scale, work
from sdpa_cli.engine import forward
from sdpa_cli.engine.grouping import by_token
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.models.positions import relative_terms
from sdpa_cli.text import captions
from sdpa_cli.types import Map, OutputNeeds


def explain(model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds) -> Explanation:
    example = example_of(model, plan, text, partial(needs.check, 4, smaller="a shorter text"))
    passage, frame, best, focus = example
    layer, index, spec = best.layer, best.head, best.layer.spec
    fed = forward.fed_for(passage, plan.kind)
    head = Head(
        result=frame.around([Map([spec.index], [index], layer.weights[0, index])]),
        spec=spec,
        index=index,
        heads=layer.q.shape[1],
        key_heads=layer.k.shape[1],
        position_scheme=model.network.position_scheme,
        ids=fed.ids,
        fed=captions.labels(frame, by_token(passage.strings, fed).axis),
        embeddings=model.network.look_up(model.weights, np.array(fed.ids)),
        x=layer.x[0],
        chosen=rule(len(plan.every_head), frame, best, focus is not None),
    )
    q, k = layer.q[0, index], layer.k[0, head.key_head]
    bias = spec.bias(len(q), len(k))[index] if spec.bias else None
    terms = relative_terms(spec.distances, q, k, index) if spec.distances else {}
    problem = Problem(
        queries=captions.labels(frame, frame.queries),
        keys=captions.labels(frame, frame.keys),
        q=q,
        k=k,
        v=layer.v[0, head.key_head],
        scale=usual_scale(q) if spec.scale is None else spec.scale,
        mask=None if layer.masked is None else ~layer.masked,
        bias=np.sum(list(terms.values()), axis=0) if terms else bias,
        terms=terms,
        softcap=spec.softcap,
        row=example.row,
        focused=focus is not None,
        head=head,
    )
    return Explanation(work(problem))
