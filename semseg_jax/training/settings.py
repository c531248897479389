"""The config's `train` section."""

import dataclasses

from semseg_jax.errors import require
from semseg_jax.evaluation.predictor import check_scales

INTERVALS = ("log_every", "evaluations", "checkpoint_every", "checkpoint_minutes")
# These never change a run's result beyond rounding, so they may differ when it resumes.
FREE_KEYS = (*INTERVALS, "rematerialize", "shard")


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    steps: int = 20_000
    batch_size: int = 8  # images per stream, over all devices
    accumulation: int = 1  # a step takes its batch in so many parts
    rematerialize: bool = False  # the backbone's blocks are computed again for their gradients, not kept
    shard: bool = False  # the weights and the optimizers' states are split over the devices
    precision: str = "auto"
    sized_for: str = "auto"  # cpu or accelerator, where a config has a size for each
    feature_scales: tuple[float, ...] = (1.0,)  # at which a frozen transformer's features are stored; () stores none
    feature_views: int = 400  # for one stream; more only to give each labelled image one
    log_every: int = 50
    evaluations: int = 10  # how often a stage is scored on val and drawn, its end included
    checkpoint_every: int = 1000
    checkpoint_minutes: float = 10.0

    def __post_init__(self) -> None:
        for key in ("steps", "batch_size", "accumulation", "feature_views", *INTERVALS):
            require(getattr(self, key) > 0, f"train.{key} must be positive.")
        require(self.sized_for in ("auto", "cpu", "accelerator"), "train.sized_for must be auto, cpu or accelerator.")
        if self.feature_scales:
            check_scales("train.feature_scales", self.feature_scales)
        require(self.precision in ("auto", "float32", "bfloat16"), "train.precision must be auto, float32 or bfloat16.")
