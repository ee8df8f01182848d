"""What transformers computes. Needs torch, which sdpa itself doesn't."""

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# How the names of the two projections end, in each lineage.
PROJECTIONS = [
    ("attention.self.value", "attention.output.dense"),  # BERT, RoBERTa
    ("attention.value", "attention.dense"),  # ALBERT
    ("attention.self.value_proj", "attention.output.dense"),  # DeBERTa
    ("attention.v_lin", "attention.out_lin"),  # DistilBERT
    ("attn.v", "attn.o"),  # MPNet
    ("attn.Wqkv", "attn.Wo"),  # ModernBERT
    ("attn.c_attn", "attn.c_proj"),  # GPT-2
    ("attention.query_key_value", "attention.dense"),  # GPT-NeoX
    ("attn.v_proj", "attn.o_proj"),  # Llama, Mistral, Qwen, Gemma
    ("attn.qkv_proj", "attn.o_proj"),  # Phi-3
    ("attn.v_proj", "attn.out_proj"),  # BART
    ("Attention.v", "Attention.o"),  # T5
]
VALUE_NAMES, OUTPUT_NAMES = zip(*PROJECTIONS, strict=True)


def load(name, dtype=torch.float32, generative=False):
    kind = transformers.AutoModel
    if generative:
        config = transformers.AutoConfig.from_pretrained(name)
        two_stacks = config.is_encoder_decoder
        kind = (
            transformers.AutoModelForSeq2SeqLM if two_stacks else transformers.AutoModelForCausalLM
        )
        if config.model_type in ("mistral3", "qwen3_vl", "qwen2_5_vl", "qwen3_5"):
            kind = transformers.AutoModelForImageTextToText
    return kind.from_pretrained(name, attn_implementation="eager", dtype=dtype).eval()


@torch.inference_mode()
def run(model, passage):
    """The model's output for the very ids that sdpa feeds its own network."""
    inputs = {"input_ids": torch.tensor([passage.tokens.ids])}
    if model.config.model_type in ("bert", "electra", "albert", "deberta-v2", "nomic_bert"):
        inputs["token_type_ids"] = torch.tensor([passage.tokens.segments])
    if passage.decoder_input:
        inputs["decoder_input_ids"] = torch.tensor([passage.decoder_input.ids])
    return model(**inputs, output_attentions=True, use_cache=False)


def attentions(model, passage):
    """{kind: [layers, heads, queries, keys]}"""
    output = run(model, passage)
    names = {"self": "attentions"}
    if passage.decoder_input:
        names = {kind: f"{kind}_attentions" for kind in ("encoder", "decoder", "cross")}
    return {kind: torch.cat(output[name]).float().numpy() for kind, name in names.items()}


def hidden_states(model, passage):
    """The last hidden states of each stack, as [tokens, width]."""
    output = run(model, passage)
    found = {"hidden": output.last_hidden_state[0].numpy()}
    if passage.decoder_input:
        found["encoder_hidden"] = output.encoder_last_hidden_state[0].numpy()
    return found


def last_logits(model, passage):
    """[2, vocabulary], for the last two positions."""
    return run(model, passage).logits[0, -2:].numpy()


@torch.inference_mode()
def contributions(model, passage, chosen):
    """{kind: [layers, queries, keys]} as docs/maps.md defines it, over a slice of the heads."""
    weights = attentions(model, passage)
    sites = [(kind, alpha) for kind in ("self", "encoder") for alpha in weights.get(kind, [])]
    if passage.decoder_input:
        for own, cross in zip(weights["decoder"], weights["cross"], strict=True):
            sites += [("decoder", own), ("cross", cross)]

    found = {kind: [] for kind in weights}
    values, outputs = _watch_projections(model, passage)
    if len(values) < len(outputs):  # Gemma 4's last layers share the values of the two before them
        values += values[-2:]
    for (kind, alpha), (name, v), (project, mixed) in zip(sites, values, outputs, strict=True):
        heads = len(alpha)
        v = _values_by_head(name, v, heads, mixed.shape[-1] // heads)
        carried = torch.einsum("hij,jhd->ijhd", torch.from_numpy(alpha), v)
        # Summed over the keys, this must be what the model itself gave its output projection.
        torch.testing.assert_close(carried.sum(dim=1).flatten(1), mixed, atol=1e-5, rtol=1e-5)

        kept = torch.zeros_like(carried)
        kept[:, :, chosen] = carried[:, :, chosen]
        kept = kept.flatten(2)
        without_bias = project(kept) - project(torch.zeros_like(kept))
        lengths = without_bias.norm(dim=-1)
        found[kind].append(lengths / lengths.sum(dim=1, keepdim=True))
    return {kind: torch.stack(maps).numpy() for kind, maps in found.items()}


def _watch_projections(model, passage):
    """In the order of their calls: what each value projection gave, and each output one got."""
    values, outputs, hooks = [], [], []
    names = {module: name for name, module in model.named_modules()}

    def note_value(module, given, result):
        values.append((names[module], result[0].flatten(1).clone()))

    def note_output(module, given, result):
        outputs.append((module, given[0][0].clone()))

    for module, name in names.items():
        if name.endswith("v_norm" if "gemma4" in model.config.model_type else VALUE_NAMES):
            hooks.append(module.register_forward_hook(note_value))
        elif name.endswith(OUTPUT_NAMES):
            hooks.append(module.register_forward_hook(note_output))
    run(model, passage)
    for hook in hooks:
        hook.remove()
    return values, outputs


def _values_by_head(name, projected, heads, size):
    """[keys, heads, size]. Some lineages project Q, K and V at once, and some share V in groups."""
    keys = len(projected)
    if name.endswith("query_key_value"):
        return projected.reshape(keys, heads, 3, size)[:, :, 2]
    if name.endswith(("Wqkv", "c_attn")):
        return projected.reshape(keys, 3, heads, size)[:, 2]
    shared = projected.reshape(keys, -1, size)
    if name.endswith("qkv_proj"):
        shared = shared[:, heads:].chunk(2, dim=1)[1]
    return shared.repeat_interleave(heads // shared.shape[1], dim=1)


@torch.inference_mode()
def greedy(model, ids, count):
    """The ids that follow a prompt, or that an encoder-decoder writes after its start token."""
    model.generation_config.forced_eos_token_id = None
    given = torch.tensor([ids])
    output = model.generate(
        given,
        attention_mask=torch.ones_like(given),
        max_new_tokens=count,
        do_sample=False,
        use_cache=False,
    )
    return output[0, 1 if model.config.is_encoder_decoder else len(ids) :].tolist()
