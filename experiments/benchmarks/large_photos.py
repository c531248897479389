"""Times the commands on a folder of large photos, which it draws first. Nothing is downloaded.

python -m experiments.benchmarks.large_photos FOLDER [--photos 5000] [--model RUN]

FOLDER needs 2.3 MB a photo. Each command is a process of its own, with a cache that starts empty.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from semseg_jax.data import scenes
from semseg_jax.data.examples import read_ahead

ROOT = Path(__file__).parents[2]
SIZE, LARGEST, LABELED = (4000, 3000), (8660, 5774), 80
DISTINCT = 160  # Later photos repeat these pictures, each with bytes of its own.


def photo(seed: int, size: tuple[int, int]) -> bytes:
    """With a camera's grain, which is what makes a JPEG large and slow."""
    image = cv2.resize(scenes.draw(seed, "day").image, size, interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(seed).integers(0, 12, (*size[::-1], 1), np.uint8).repeat(3, -1)
    Image.fromarray(cv2.add(image, grain)).save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def draw(folder: Path, count: int) -> None:
    def write(index: int) -> None:
        if (path := folder / f"photos/{index // 1000}/{index}.jpg").exists():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier = folder / f"photos/0/{LABELED + index % (DISTINCT - LABELED)}.jpg"
        path.write_bytes(photo(index, SIZE) if index < DISTINCT else earlier.read_bytes() + bytes(index))
        if index < LABELED:
            labels = cv2.resize(scenes.draw(index, "day").label, SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
            cv2.imwrite(str(folder / f"masks/0/{index}.png"), np.array(scenes.COLORS, np.uint8)[labels][..., ::-1])

    (folder / "masks/0").mkdir(parents=True, exist_ok=True)
    for indices in (range(DISTINCT), range(DISTINCT, count)):
        list(read_ahead(write, indices))


def measure(title: str, cache: Path, *arguments: object) -> None:
    start, environment = time.perf_counter(), os.environ | {"SEMSEG_JAX_CACHE": str(cache)}
    command = [sys.executable, str(ROOT / "main.py"), *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{title} failed.")
    print(f"{title}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=5000)
    parser.add_argument("--model", type=Path, help="a trained run, to predict a photo of 50 megapixels with")
    arguments = parser.parse_args()
    draw(arguments.folder, arguments.photos)
    data = [
        f"--config.data.{key}={arguments.folder / name}" for key, name in (("images", "photos"), ("masks", "masks"))
    ]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        custom = [f"--config={ROOT / 'configs/custom.py'}", *data]
        for title in ("check", "check again"):
            measure(title, scratch, "check", *custom, f"--workdir={scratch / 'check'}")
        # A step so quick that any wait for a photo would show.
        quick = ["model.backbone=resnet10_slim", "model.frozen=false", "train.steps=200", "train.log_every=50"]
        measure(
            "train", scratch, *custom, *(f"--config.{setting}" for setting in quick), f"--workdir={scratch / 'run'}"
        )
        lines = (scratch / "run/metrics.jsonl").read_text().splitlines()
        print("  seconds a step, by quarter:", *(f"{json.loads(line)['step_seconds']:.3f}" for line in lines))
        (large := scratch / "large.jpg").write_bytes(photo(0, LARGEST))
        model = arguments.model or scratch / "run"
        files = f"--workdir={model}", f"--images={large}", f"--output={scratch / 'out'}"
        measure("predict 50 megapixels", scratch, "predict", *files, "--confidence")


if __name__ == "__main__":
    main()
