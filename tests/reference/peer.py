"""Attention as transformers computes it. Needs torch, which sdpa itself doesn't."""

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(name, dtype=torch.float32, generative=False):
    kind = transformers.AutoModel
    if generative:
        two_stacks = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = (
            transformers.AutoModelForSeq2SeqLM if two_stacks else transformers.AutoModelForCausalLM
        )
    return kind.from_pretrained(name, attn_implementation="eager", dtype=dtype).eval()


@torch.inference_mode()
def attentions(model, passage):
    """{kind: [layers, heads, queries, keys]} for the very ids that sdpa feeds its own network."""
    inputs = {"input_ids": torch.tensor([passage.tokens.ids])}
    if model.config.model_type == "bert":
        inputs["token_type_ids"] = torch.tensor([passage.tokens.segments])
    if passage.fed:
        inputs["decoder_input_ids"] = torch.tensor([passage.fed.ids])
    output = model(**inputs, output_attentions=True, use_cache=False)
    names = {"self": "attentions"}
    if passage.fed:
        names = {kind: f"{kind}_attentions" for kind in ("encoder", "decoder", "cross")}
    return {kind: torch.cat(output[name]).float().numpy() for kind, name in names.items()}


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
