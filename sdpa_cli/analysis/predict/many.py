"""Shim."""

# ruff: noqa
from sdpa_cli.analysis.predict.prediction import check_predict as check_predict
from sdpa_cli.analysis.predict.prediction import predict_many as predict_many
