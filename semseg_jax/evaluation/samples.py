"""Pictures of what a generator makes: a grid of samples, and where its attention goes."""

from collections.abc import Sequence

import numpy as np

from semseg_jax.data.crops import Fields
from semseg_jax.evaluation.pictures import heat_maps, sheet
from semseg_jax.evaluation.synthesizer import Synthesizer, noise_for

SAMPLES = 2
INSTANCES_SHOWN = 11


def sample_pictures(generator: Synthesizer, pairs: Sequence[Fields]) -> dict[str, np.ndarray]:
    """By the ending of their file names. `pairs` hold a layout and its real `image`."""
    jobs = [(row, pair | {"noise": noise_for(row, i)}) for row, pair in enumerate(pairs) for i in range(SAMPLES)]
    drawn = [fields for _, fields in generator.draw_all(jobs, details=True)]
    rows = [
        {"labels": pair["label"], "image": pair["image"], "global generator": drawn[SAMPLES * row]["coarse"]}
        | {f"sample {i + 1}": drawn[SAMPLES * row + i]["image"] for i in range(SAMPLES)}
        for row, pair in enumerate(pairs)
    ]
    pictures = {}
    if "attention" in drawn[0]:
        labels, instances, weights = pairs[0]["label"], pairs[0]["instances"], drawn[0]["attention"]
        names = dict(enumerate(generator.class_names))
        maps = {
            f"{slot + 1}: {names.get(int(labels[instances == slot][0]), 'unlabelled')}": weights[..., slot]
            for slot in range(min(int(instances.max()) + 1, weights.shape[-1], INSTANCES_SHOWN))
        }
        pictures["_attention"] = heat_maps({"sample": drawn[0]["image"], **maps})
    return pictures | {"": sheet(rows, generator.classes)}
