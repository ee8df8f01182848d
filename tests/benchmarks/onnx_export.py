"""Export a model to ONNX, with its mean attention as the only output. `race.py` runs it."""

import sys
from pathlib import Path

import onnxruntime
import torch
from transformers import AutoModel, AutoTokenizer


class MeanAttention(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.model = AutoModel.from_pretrained(name, attn_implementation="eager")

    def forward(self, ids, mask):
        hidden = (1 - mask[:, None, None, :].float()) * -1e9
        layers = self.model(ids, attention_mask=hidden, output_attentions=True).attentions
        return sum(layer.mean(dim=1) for layer in layers) / len(layers)


name, folder = sys.argv[1], Path(sys.argv[2])
tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
tokenizer.no_padding()
tokenizer.no_truncation()
tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

ids = torch.arange(1000, 1014).reshape(2, 7)
torch.onnx.export(
    MeanAttention(name).eval(),
    (ids, torch.ones_like(ids)),
    folder / "exported.onnx",
    input_names=["ids", "mask"],
    output_names=["mean"],
    dynamic_axes={axis: {0: "texts", 1: "tokens"} for axis in ("ids", "mask")},
    opset_version=17,
    dynamo=False,
)

# The graph is optimised once, here, so that no run pays for it. Its weights go into a file of their
# own, which a run maps into memory instead of copying.
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = str(folder / "model.onnx")
options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "data")
onnxruntime.InferenceSession(folder / "exported.onnx", options)
