"""The config's `data` section."""

import dataclasses

from semseg_jax.errors import require

# Keys that say where files are. A run can resume after its files have moved.
PATH_KEYS = (
    *("root", "images", "masks", "unlabeled", "val_images", "val_masks", "instances", "val_instances"),
    *("synthetic", "labeled_list", "train_list", "val_list", "test_list"),
)


@dataclasses.dataclass(frozen=True)
class DataSettings:
    name: str = "scenes"
    root: str = ""  # empty is the user's cache
    eval_split: str = "val"
    labeled_fraction: float = 1.0
    labeled_list: str = ""
    max_unlabeled: int = 0  # a seeded choice of so many is used; 0 is all
    train_list: str = ""
    val_list: str = ""
    test_list: str = ""
    classes: str = ""
    ignore: tuple[int | str, ...] = ()  # values, colours as "#rrggbb", or names

    long_side: int = 0  # every image is first resized to this, in training and prediction; 0 keeps its size
    crop_size: tuple[int, int] = (321, 321)
    scale_range: tuple[float, float] = (0.5, 1.6)
    flip: bool = True
    focus: float = 0.0  # the share of the labelled crops that are placed over a small class

    images: str = ""
    masks: str = ""
    instances: str = ""
    unlabeled: str = ""
    synthetic: str = ""  # a folder that `synthesize` wrote
    val_images: str = ""
    val_masks: str = ""
    val_instances: str = ""
    val_fraction: float = 0.2  # held out where the data has no validation set

    sbd: str = "labeled"  # voc
    look: str = ""  # scenes and camvid
    image_feature: str = "image"  # tfds
    mask_feature: str = "segmentation_mask"

    def __post_init__(self) -> None:
        require(self.eval_split in ("val", "test", "withheld"), "data.eval_split must be val, test or withheld.")
        require(0 < self.labeled_fraction <= 1, "data.labeled_fraction must be above 0 and at most 1, such as 0.125.")
        require(self.max_unlabeled >= 0, "data.max_unlabeled must not be negative.")
        require(0 <= self.focus <= 1, "data.focus must be between 0 and 1.")
        require(0 < self.val_fraction < 1, "data.val_fraction must be between 0 and 1.")
        require(self.long_side == 0 or 16 <= self.long_side <= 8192, "data.long_side must be 0, or from 16 to 8192.")
        require(
            len(self.crop_size) == 2 and all(16 <= side <= 4096 for side in self.crop_size),
            "data.crop_size must be (height, width), each from 16 to 4096.",
        )
        require(
            len(self.scale_range) == 2 and 0 < self.scale_range[0] <= self.scale_range[1],
            "data.scale_range must be (least, most), such as (0.5, 2.0).",
        )
        require(
            all(isinstance(key, str) or 0 <= key < 1 << 16 for key in self.ignore)
            and len({*self.ignore}) == len(self.ignore),
            "data.ignore takes different mask values from 0 to 65535, colours such as #ff00ff, or names of classes.",
        )
        require(
            self.name == "folder"
            or not (
                self.images or self.masks or self.val_images or self.val_masks or self.instances or self.val_instances
            ),
            f"data.images, data.masks and data.instances are read only with data.name=folder, "
            f"and data.name is {self.name}. Set data.name=folder, or use configs/custom.py.",
        )
