"""Find Ollama's models in its folder, which is only read. No server is asked.

A model is a manifest, manifests/HOST/OWNER/NAME/TAG, that names a GGUF file in blobs/.
"""

import os
import re
from pathlib import Path

from sdpa_cli.checkpoint.config import read_json
from sdpa_cli.errors import ModelError

PREFIX = "ollama:"
_LAYER = "application/vnd.ollama.image."


def root() -> Path:
    """OLLAMA_MODELS, or else the user's folder, or else that of the service on Linux."""
    if given := os.environ.get("OLLAMA_MODELS"):
        return Path(given).expanduser()
    own, service = Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")
    return service if os.path.isdir(service) and not os.path.isdir(own / "manifests") else own


def manifests() -> dict[str, Path]:
    """Each model's manifest, by its name for -m."""
    paths = sorted(root().glob("manifests/*/*/*/*"))
    return {PREFIX + _short_name("/".join(p.parts[-3:-1]) + f":{p.name}"): p for p in paths}


def _short_name(name: str) -> str:
    """Drop the host, and the owner of the official models."""
    return "/".join(name.split("/")[-2:]).removeprefix("library/")


def find(name: str) -> Path:
    """The GGUF file of ollama:NAME:TAG. The tag defaults to latest."""
    wanted, known = _short_name(name.removeprefix(PREFIX)), manifests()
    wanted = PREFIX + (wanted if ":" in wanted else f"{wanted}:latest")
    path = next((known[one] for one in known if one.lower() == wanted.lower()), None)
    if not path:
        has = f"It has {', '.join(known)}." if known else "Set OLLAMA_MODELS if they are elsewhere."
        raise ModelError(f"There is no {wanted} among Ollama's models in {root()}. {has}")
    layers = read_json(path).get("layers")
    layers = [one for one in layers if isinstance(one, dict)] if isinstance(layers, list) else []
    digests = {str(layer.get("mediaType")): str(layer.get("digest")) for layer in layers}
    if f"{_LAYER}adapter" in digests:
        raise ModelError(f"{name} has a GGUF adapter, which sdpa doesn't apply. Merge it first.")
    if f"{_LAYER}tensor" in digests:
        raise ModelError(
            f"Ollama keeps {name} as separate tensors, and not as a GGUF file. Pull a tag such as "
            "q4_K_M, or name the model on the Hub."
        )
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest := digests.get(f"{_LAYER}model", "")):
        raise ModelError(f"{name} has no GGUF file on this disk. It may be a cloud model.")
    return root() / "blobs" / digest.replace(":", "-")
