"""The networks that several of our rows share."""

from experiments.benchmarks.worker import PYRAMID_CELLS, PYRAMID_WIDTH
from semseg_jax.models.segmenter import Architecture

NARROW_PYRAMID = Architecture(
    "efficientnet_b0", "none", "nas_fpn", head_width=PYRAMID_WIDTH, pyramid_cells=PYRAMID_CELLS
)


def deeplab(depth: int) -> Architecture:
    return Architecture(f"resnet{depth}", "none", "deeplabv2")
