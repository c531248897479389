"""From GTA5 to Cityscapes with DAFormer's class mixing and rare-class sampling and MIC's masked view, on DINOv2.

    python main.py --config=configs/gta5_cityscapes_dinov2.py --config.data.root=~/data --config.target.root=~/data

No score has been published or measured for these settings.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "weak_to_strong"
    config.data.update(name="gta5", long_side=2048, crop_size=(518, 518), scale_range=(0.6, 1.2))
    config.target.name = "cityscapes"
    config.model.update(backbone="dinov2_base", head="dpt")
    config.train.update(steps=40_000, batch_size=8)
    config.optimizer.update(name="adamw", learning_rate=5e-6, head_multiplier=40.0, weight_decay=0.01, warmup=0.04)
    config.weak_to_strong.update(strong_views=1, cutmix=0.0, complementary_dropout=False, ema_decay=0.999)
    config.weak_to_strong.update(class_mix=True, rare_class_temperature=0.01, masked_share=0.7)
    config.predict.tile = 518
    return config
