"""Tests paper E's claim that AMM converges faster than Adam, against Adam at the same rate and at ten times the rate.

python -m experiments.amm FOLDER [overrides of scenes_synthesis]

Every run has the paper's losses and constant rates. Finished runs in FOLDER are kept, and FOLDER/amm.png is the plot.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from semseg_jax import cli
from semseg_jax.evaluation.frechet import HUB_NAME

ARMS = {"AMM": ("amm", 1), "AMM, damped": ("amm_damped", 1), "Adam": ("adam", 1), "Adam at 10x": ("adam", 10)}
RATES = {"optimizer": 1e-4, "slnp_gan.discriminator_optimizer": 4e-4}  # the paper's
SEEDS = (0, 1, 2)


def curve(folder: Path, name: str, factor: int, seed: int, overrides: list[str]) -> dict[int, float]:
    settings = {
        "seed": seed,
        "train.steps": 600,
        "train.evaluations": 4,
        "slnp_gan.w_pixels": 0,
        "slnp_gan.inception": HUB_NAME,
    }
    for section, rate in RATES.items():
        own = {
            "name": name,
            "learning_rate": factor * rate,
            "momentum": 0.9,
            "amm_momentum": 0.9,
            "schedule": "constant",
        }
        settings |= {f"{section}.{key}": value for key, value in own.items()}
    workdir, config = folder / f"{name}-{factor}x-seed{seed}", Path(__file__).parents[1] / "configs/scenes_synthesis.py"
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    if cli.main([f"--config={config}", f"--workdir={workdir}", *flags, *overrides]):
        sys.exit(f"The run in {workdir} failed.")
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["val_inception_distance"] for line in lines if "val_inception_distance" in line}


def main(folder: Path, overrides: list[str]) -> None:
    figure = Figure((6.5, 4), dpi=100, layout="constrained")
    axis, rows = figure.subplots(), []
    for (title, arm), color in zip(ARMS.items(), (f"C{index}" for index in itertools.count()), strict=False):
        curves = [curve(folder, *arm, seed, overrides) for seed in SEEDS]
        steps, values = list(curves[0]), np.array([list(found.values()) for found in curves])
        axis.plot(steps, values.mean(0), "o-", color=color, label=title)
        axis.fill_between(steps, values.min(0), values.max(0), color=color, alpha=0.15, linewidth=0)
        rows.append(f"| {title} | " + " | ".join(f"{at.mean():.0f} ± {at.std(ddof=1):.0f}" for at in values.T) + " |")
    axis.set(
        xlabel="step", ylabel="Inception distance (lower is better)", title="scenes: mean and range of three seeds"
    )
    axis.legend()
    figure.savefig(folder / "amm.png")
    print("\n".join(rows))


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
