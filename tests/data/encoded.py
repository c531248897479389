"""One labelling, saved in each of the ways that people have."""

import json

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco

from semseg_jax.data.dataset import prepare
from semseg_jax.data.domains import Domains
from semseg_jax.data.settings import DataSettings
from tests.fixtures import VOC_PALETTE, save, scene

COLORS = np.uint8([[0, 0, 0], [255, 0, 0], [30, 200, 90]])
NAMES = ["background", "cat", "dog"]
SIZE = (43, 64)


def boxes(seed, classes=3):
    """Each class's (left, top, right, bottom). The last lies over the one before."""
    return [(5 + seed, 4, 40 + seed, 30), (20, 12 + seed, 50, 25 + seed)][: classes - 1]


def labelling(seed, classes=3):
    labels = np.zeros(SIZE, np.uint8)
    for index, (left, top, right, bottom) in enumerate(boxes(seed, classes), 1):
        labels[top:bottom, left:right] = index
    return labels


def levels(labels, white):
    return np.ceil(labels * (white / labels.max())).astype(np.min_scalar_type(white))


def shrunk(path, labels):
    """As a program that optimises PNGs leaves it: its own short palette, in any order."""
    order = np.roll(np.arange(labels.max() + 1), int(path.stem))
    return save(path, order.argsort().astype(np.uint8)[labels], COLORS[order].ravel().tolist())


def deep_rgb(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.dstack([labels.astype(np.uint16)] * 3))


WRITERS = {
    "indices": save,
    "indices_16": lambda path, labels: save(path, labels.astype(np.uint16)),
    "indices_rgb": lambda path, labels: save(path, np.dstack([labels] * 3)),
    "indices_rgb_16": deep_rgb,
    "indices_tiff": lambda path, labels: save(path.with_suffix(".tif"), labels.astype(np.int32)),
    "palette": lambda path, labels: save(path, labels, COLORS.ravel().tolist()),
    "voc_palette": lambda path, labels: save(path, labels, VOC_PALETTE),
    "shrunk_palette": shrunk,
    "levels": lambda path, labels: save(path, levels(labels, 255)),
    "levels_16": lambda path, labels: save(path, levels(labels, 65535)),
    "levels_rgb": lambda path, labels: save(path, np.dstack([levels(labels, 255)] * 3)),
    "levels_gif": lambda path, labels: save(path.with_suffix(".gif"), levels(labels, 255)),
    "inverted_tiff": lambda path, labels: save(path.with_suffix(".tif"), ~labels, tiffinfo={262: 0}),
    "inverted_palette": lambda path, labels: save(path, labels, np.arange(255, -1, -1).repeat(3).tolist()),
    "clear_palette": lambda path, labels: save(path, labels, [255] * 3 + COLORS[1:].ravel().tolist(), transparency=0),
    "colors": lambda path, labels: save(path, COLORS[labels]),
    "colors_bmp": lambda path, labels: save(path.with_suffix(".bmp"), COLORS[labels]),
    "voc_colors": lambda path, labels: save(path, np.reshape(VOC_PALETTE, (-1, 3)).astype(np.uint8)[labels]),
    "layer": lambda path, labels: save(
        path, np.dstack([np.where(labels[..., None], COLORS[labels], 255), 255 * (labels > 0)]).astype(np.uint8)
    ),
}
BINARY_WRITERS = {
    "one_bit": lambda path, labels: save(path, labels > 0),
    "alpha": lambda path, labels: save(path, np.dstack([0 * labels, 255 * labels])),
}


def photos(root, count=6):
    for seed in range(count):
        save(root / f"images/{seed}.png", scene(seed)[0])


def write(root, ways, classes=3, count=6):
    """The masks take the `ways` in turn."""
    photos(root, count)
    for seed in range(count):
        (WRITERS | BINARY_WRITERS)[ways[seed % len(ways)]](root / f"masks/{seed}.png", labelling(seed, classes))


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def labelme(seed, image=None):
    shapes = [
        {"label": name, "points": [[right - 1, bottom - 1], [left, top]], "shape_type": "rectangle"}
        for name, (left, top, right, bottom) in zip(NAMES[1:], boxes(seed), strict=True)
    ]
    return {"shapes": shapes, "imagePath": image or f"{seed}.png", "imageHeight": SIZE[0], "imageWidth": SIZE[1]}


def coco_file(form, count=6, ids=(1, 2)):
    def geometry(left, top, right, bottom):
        if form == "polygons":
            return [[left, top, right, top, right, bottom, left, bottom]]
        inside = np.zeros(SIZE, np.uint8, order="F")
        inside[top:bottom, left:right] = 1
        if form == "compressed":
            return {"size": SIZE, "counts": coco.encode(inside)["counts"].decode()}
        edges = np.flatnonzero(np.diff(inside.ravel("F"))) + 1
        return {"size": SIZE, "counts": np.diff([0, *edges, inside.size]).tolist()}

    return {
        "images": [{"id": s, "file_name": f"{s}.png", "height": SIZE[0], "width": SIZE[1]} for s in range(count)],
        "categories": [{"id": id, "name": name} for id, name in zip((*ids, 77), [*NAMES[1:], "unused"], strict=True)],
        "annotations": [
            {"image_id": seed, "category_id": id, "segmentation": geometry(*box)}
            for seed in range(count)
            for id, box in list(zip(ids, boxes(seed), strict=True))[::-1]
        ],
    }


def load(root, seed=0, quick=False, **settings):
    folders = {"images": root / "images", "masks": root / "masks"} | settings
    folders = {key: str(value) if hasattr(value, "exists") else value for key, value in folders.items()}
    return prepare(Domains(DataSettings("folder", **folders)), seed, with_unlabeled=True, quick=quick)


def read(dataset):
    """Each mask's class indices, by name."""
    assert dataset.findings.faults == []
    return {example.name: example.labels(dataset.classes) for example in dataset["labeled"] + dataset["val"]}


def assert_labelling(dataset, classes=3, count=6):
    assert len(dataset.classes) == classes
    np.testing.assert_equal(read(dataset), {str(seed): labelling(seed, classes) for seed in range(count)})


def turned(path, pixels, orientation, **options):
    """Saves `pixels` so that they are upright under this EXIF tag."""
    exif, undo = Image.Exif(), {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}
    exif[0x0112] = orientation
    return save(path, np.asarray(Image.fromarray(pixels).transpose(undo[orientation])), exif=exif, **options)
