"""The Python API. The command line, `batch` and the explorer all ask their questions through it."""

from sdpa_cli.api.model import Model
from sdpa_cli.api.modelless import catalogue, compute, mean, reopen
from sdpa_cli.api.opening import load
from sdpa_cli.api.result import Result

__all__ = ["Model", "Result", "catalogue", "compute", "load", "mean", "reopen"]
