"""Paper D, from GTA5 to Cityscapes.

    python main.py --config=configs/gta5_cityscapes.py --config.data.root=~/data --config.target.root=~/data

Quoted, not reproduced: the paper reports 52.6 mIoU over 19 classes, with source images restyled by a CycleGAN.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "multilevel_adaptation"
    config.data.update(name="gta5", long_side=1280, crop_size=(512, 1024), scale_range=(0.8, 1.2))
    config.target.update(name="cityscapes", long_side=1024, crop_size=(384, 768))
    config.model.update(backbone="resnet101", head="deeplabv2")
    config.train.update(steps=100_000, batch_size=4)
    config.optimizer.update(learning_rate=5e-4, head_multiplier=10.0, weight_decay=5e-4, freeze_norms=True)
    config.predict.update(scales=(1.0, 1.25, 1.5, 1.75, 2.0), flip=True)
    config.multilevel_adaptation.update(stage1_length=1.5, stage1_horizon=5 / 3, stage1_rate=0.5, stage1_batch=0.25)
    return config
