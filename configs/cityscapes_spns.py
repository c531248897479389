"""Paper C on Cityscapes, 1/8 labelled: EfficientNet-B7 under NAS-FPN, at the paper's batch of 256.

    python main.py --config=configs/cityscapes_spns.py --config.data.root=~/data/cityscapes

That batch needs many devices. With fewer, lower train.batch_size and optimizer.learning_rate by the same factor.
Students hold twice that batch, so try the memory first with --config.train.steps=2.

Quoted, not reproduced: paper C reports 8.06 mIoU over its supervised baseline here.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "spns"
    config.data.update(name="cityscapes", labeled_fraction=1 / 8, crop_size=(512, 512), scale_range=(0.2, 1.5))
    config.model.update(backbone="efficientnet_b7", head="nas_fpn", dropout=0.3)
    config.train.update(steps=20_000, batch_size=256)
    config.optimizer.update(learning_rate=0.08, weight_decay=1e-5, schedule="cosine", warmup=0.025, clip_norm=10.0)
    return config
