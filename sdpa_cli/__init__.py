"""The true attention of pretrained transformers, in NumPy.

>>> import sdpa_cli
>>> sdpa_cli.load("textbook").attention("a quick brown fox").weights.shape
(4, 4)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sdpa_cli.api import load, mean
    from sdpa_cli.attention import scaled_dot_product_attention
    from sdpa_cli.errors import SdpaError

__version__ = "0.4.0"
__all__ = ["SdpaError", "load", "mean", "scaled_dot_product_attention"]

_HOMES = {
    "SdpaError": "errors",
    "load": "api",
    "mean": "api",
    "scaled_dot_product_attention": "attention",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `sdpa --help` never waits for NumPy."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    """For tab completion, which doesn't know of `__getattr__`."""
    return [*__all__, "__version__"]
