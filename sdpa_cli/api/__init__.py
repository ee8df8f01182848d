"""The Python API. The command line, `batch` and the explorer all run models through it."""

from sdpa_cli.api.functions import catalogue, compute, mean, reopen
from sdpa_cli.api.model import Model, load
from sdpa_cli.api.result import Result

__all__ = ["Model", "Result", "catalogue", "compute", "load", "mean", "reopen"]
