"""UniMatch V2 on classic VOC with 366 of its 1,464 masks, and SBD's images as more unlabelled ones. About 60 epochs.

    python main.py --config=configs/voc_unimatch.py --config.data.root=~/data

Quoted, not reproduced: UniMatch V2 scores 85.9 mIoU on its own list of 366, at the best epoch.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "weak_to_strong"
    config.data.update(
        name="voc", sbd="unlabeled", labeled_fraction=1 / 4, crop_size=(518, 518), scale_range=(0.5, 2.0)
    )
    config.model.update(backbone="dinov2_small", head="dpt")
    config.train.update(steps=38_000, batch_size=16)
    config.optimizer.update(name="adamw", learning_rate=5e-6, head_multiplier=40.0, weight_decay=0.01)
    return config
