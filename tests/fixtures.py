"""Small data sets in each layout, and the commands that train on them."""

import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image

from semseg_jax.data import scenes
from semseg_jax.data.classes import voc_color

ROOT = Path(__file__).parent.parent
MAIN = [sys.executable, str(ROOT / "main.py")]
VOC_PALETTE = [channel for index in range(256) for channel in voc_color(index)]


def flags(**overrides):
    """flags(train__steps=3) -> ["--config.train.steps=3"]."""
    return [f"--config.{key.replace('__', '.')}={value}" for key, value in overrides.items()]


def tiny(config="quickstart", **overrides):
    """One small network and batch shape for most tests, so that it is compiled once."""
    small = {
        "model__backbone": "resnet10_slim",
        "model__head": "deeplabv2",
        "model__attention": "()",
        "model__output_stride": 8,
        "data__crop_size": "(33,33)",
        "train__steps": 6,
        "train__batch_size": 2,
        "train__log_every": 1,
        "train__evaluations": 1,
        "adversarial__discriminator_width": 4,
    }
    path = ROOT / ("tests/folder_config.py" if config == "folder" else f"configs/{config}.py")
    return [f"--config={path}", *flags(**small | overrides)]


def save(path, array, palette=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.ascontiguousarray(array))
    if palette is not None:
        image.putpalette(palette)
    image.save(path, **options)
    return path


def scene(seed, look="day"):
    """A 43x64 image, and labels from 0 to 2: other, sky and road."""
    image, label, _ = scenes.draw(seed, look)
    return image[::3, ::3], ((label == 0) + 2 * (label == 3))[::3, ::3].astype(np.uint8)


def make_folder(root, labeled=5, unlabeled=3, values=(0, 1, 2), palette=None):
    for seed in range(labeled + unlabeled):
        image, label = scene(seed)
        save(root / "images" / f"{seed}.png", image)
        if seed < labeled:
            save(root / "masks" / f"{seed}.png", np.array(values, np.min_scalar_type(max(values)))[label], palette)
    return {"data__images": root / "images", "data__masks": root / "masks"}


def make_voc(root):
    """VOC's own train (a, b) and val (v, w). SBD has b, c, d and, as the real one does, an image of VOC's val."""
    voc, sbd = root / "VOCdevkit/VOC2012", root / "benchmark_RELEASE/dataset/cls"
    sbd.mkdir(parents=True)
    (voc / "ImageSets/Segmentation").mkdir(parents=True)
    (voc / "ImageSets/Segmentation/train.txt").write_text("a\nb\n")
    (voc / "ImageSets/Segmentation/val.txt").write_text("v\nw\n")
    for seed, name in enumerate("abcdvw"):
        image, label = scene(seed)
        save(voc / "JPEGImages" / f"{name}.jpg", image)
        if name in "abvw":
            save(voc / "SegmentationClass" / f"{name}.png", np.array([0, 15, 255], np.uint8)[label], VOC_PALETTE)
        if name in "bcdv":
            scipy.io.savemat(sbd / f"{name}.mat", {"GTcls": {"Segmentation": label * 7, "CategoriesPresent": [7]}})
    return voc


def make_cityscapes(root):
    for seed, (split, city) in enumerate(
        [("train", "aachen"), ("train", "jena"), ("train", "jena"), ("val", "lindau")]
    ):
        image, label = scene(seed)
        name = f"{split}/{city}/{city}_{seed:06d}_000019"
        save(root / f"leftImg8bit/{name}_leftImg8bit.png", image[:32])
        save(root / f"gtFine/{name}_gtFine_labelIds.png", np.array([1, 23, 7], np.uint8)[label[:32]])
        save(root / f"gtFine/{name}_gtFine_color.png", image[:32])
    return root


def stop(command, workdir, ready, number):
    """Starts a real process, signals it as soon as `ready()`, and returns its exit status."""
    process = subprocess.Popen([*MAIN, *command, f"--workdir={workdir}"], stdout=subprocess.DEVNULL)
    while not ready():
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(number)
    status = process.wait()
    assert not (workdir / "results.json").exists()
    return status


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def outcome(workdir):
    """All of a run that must not depend on where it was stopped."""
    lines = [{name: value for name, value in line.items() if name != "step_seconds"} for line in metrics(workdir)]
    return (workdir / "model/weights.safetensors").read_bytes(), results(workdir), lines


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in files}
