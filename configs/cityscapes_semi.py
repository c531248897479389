"""Paper A on Cityscapes, 1/8 labelled, on whole images at 512x1024.

    python main.py --config=configs/cityscapes_semi.py --config.data.root=~/data/cityscapes

Quoted, not reproduced: AdvSemiSeg scores 58.8 mIoU here from a COCO-trained backbone, and paper A reports 3.2 more.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "adversarial"
    config.data.update(name="cityscapes", labeled_fraction=1 / 8, long_side=1024, crop_size=(512, 1024))
    config.data.update(scale_range=(1.0, 1.0))
    config.model.update(backbone="resnet101", head="deeplabv2", attention=(3, 4))
    config.train.update(steps=40_000, batch_size=2)
    config.optimizer.update(learning_rate=2.5e-4, head_multiplier=10.0, weight_decay=1e-4, freeze_norms=True)
    return config
