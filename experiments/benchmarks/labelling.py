"""Times pseudo-labelling against ten whole passes per scale, and checks that both give the same labels.

python -m experiments.benchmarks.labelling [--workdir RUN]
"""

import argparse
import dataclasses
import functools
import sys

import jax
import numpy as np

import semseg_jax
from experiments.benchmarks.architectures import NARROW_PYRAMID
from experiments.benchmarks.worker import time_steps
from semseg_jax import devices
from semseg_jax.data import scenes
from semseg_jax.data.images import resize_image
from semseg_jax.evaluation.predictor import Predictor
from semseg_jax.evaluation.uncertainty import MonteCarlo
from semseg_jax.methods.spns import Spns
from semseg_jax.models.segmenter import Segmenter
from semseg_jax.ops.resize import FeatureMap
from semseg_jax.state import Variables


class WholePasses(MonteCarlo):
    def logits_of_passes(
        self, segmenter: Segmenter, variables: Variables, view: jax.Array, keys: jax.Array
    ) -> FeatureMap:
        """One pass at a time, which on a CPU is quicker than a batch. Each has its own copy of the image."""
        copies = jax.lax.optimization_barrier(view[None].repeat(len(keys), axis=0))
        return jax.lax.map(lambda pair: segmenter.sampled_logits(variables, *pair), (copies, keys))


def random_predictor() -> Predictor:
    segmenter = NARROW_PYRAMID.build(11, devices.fastest_precision())
    variables = segmenter.initial_variables(jax.random.key(0))
    classifier = variables["params"]["head"]["classifier"]
    classifier["bias"] = classifier["bias"].at[0].set(2.3)  # One class near tau_p, so that the passes decide.
    return Predictor(segmenter, variables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", help="a trained model; by default B0 under a narrow pyramid, with random weights")
    parser.add_argument("--size", type=int, nargs=2, default=(360, 480), metavar=("HEIGHT", "WIDTH"))
    arguments = parser.parse_args()
    predictor = semseg_jax.load(arguments.workdir).predictor if arguments.workdir else random_predictor()
    image = resize_image(scenes.draw(0).image, tuple(arguments.size))
    method = Spns(predictor.segmenter, None, None, steps=1)
    seconds, fields = [], []
    for monte_carlo in (method.monte_carlo, WholePasses(*dataclasses.astuple(method.monte_carlo))):
        label = functools.partial(monte_carlo.labeler(predictor, method.select), image, 0)
        seconds.append(time_steps(label, 3)[0])
        fields.append(label())
    same = (fields[0]["label"] == fields[1]["label"]) & (fields[0]["negatives"] == fields[1]["negatives"]).all(-1)
    print(f"{seconds[0]:.3f} s an image, against {seconds[1]:.3f} s for whole passes: {seconds[1] / seconds[0]:.1f}x.")
    print(
        f"{same.mean():.4%} of the pixels have the same labels; {np.mean(fields[0]['label'] != 255):.1%} are selected."
    )
    difference = np.abs(fields[0]["confidence"] - fields[1]["confidence"]).max()
    print(
        f"Confidence differs by at most {difference:.1e}, and has a deviation of {fields[0]['confidence'].std():.1e}."
    )
    if same.mean() < 0.99 or not 10 * difference < np.ptp(fields[0]["confidence"]):
        sys.exit("The two do not give the same result, or the result is too uniform to tell.")


if __name__ == "__main__":
    main()
