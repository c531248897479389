"""What is measured: the steps, and the forms in which each side runs them."""

from typing import NamedTuple

from experiments.benchmarks.worker import Job


class Row(NamedTuple):
    title: str  # formatted with the job's fields
    function: str  # builds the step, under this name in both ours.py and peer.py
    batch: dict[str, int]  # by device
    size: int
    classes: int

    def describe(self, job: Job) -> str:
        return self.title.format(**job._asdict())


ROWS = {
    "adversarial": Row(
        "Adversarial step: DeepLab-v2 on ResNet-{depth}, {classes} classes, {batch} + {batch} images of {size}x{size}",
        "adversarial",
        batch={"cpu": 2, "gpu": 8},
        size=321,
        classes=21,
    ),
    "efficientnet": Row(
        "Supervised step: EfficientNet-B0 under a narrow NAS-FPN, {classes} classes, {batch} images of {size}x{size}",
        "efficientnet",
        batch={"cpu": 8, "gpu": 64},
        size=256,
        classes=11,
    ),
    "adaptation": Row(
        "Stage 3 of adaptation: DeepLab-v2 on ResNet-{depth}, {classes} classes, {batch} + {batch} images {size} high",
        "adaptation",
        batch={"cpu": 1, "gpu": 4},
        size=512,
        classes=19,
    ),
    "gan": Row(
        "SLNP-GAN step: {classes} classes, {batch} images of {size}x{size}",
        "gan",
        batch={"cpu": 2, "gpu": 16},
        size=256,
        classes=182,
    ),
    "synthesize": Row(
        "Synthesis: {classes} classes, {batch} label maps of {size}x{size} to images",
        "synthesize",
        batch={"cpu": 4, "gpu": 16},
        size=256,
        classes=182,
    ),
}

PEER_FORMS = {
    "published": {"precision": "float32", "huge_pages": False},
    "bfloat16": {"precision": "bfloat16", "channels_last": True},
    "compiled": {"precision": "bfloat16", "channels_last": True, "compiled": True},
}

# On a CPU the plain form is several times slower, so it is measured only on request.
CONVOLUTIONS = {"cpu": ["products"], "gpu": ["plain", "products"]}
TIMED_STEPS = {"cpu": 3, "gpu": 10}
