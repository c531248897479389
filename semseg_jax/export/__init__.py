"""A trained model as one file that runs without this package: ONNX or StableHLO."""

from semseg_jax.export.job import export

__all__ = ["export"]
