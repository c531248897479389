"""UniMatch V2 on Cityscapes, 1/8 labelled. About 180 epochs.

    python main.py --config=configs/cityscapes_unimatch.py --config.data.root=~/data/cityscapes

Quoted, not reproduced: UniMatch V2 scores 81.9 mIoU on its own list, at the best epoch, and needs cards of 80 GB.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "weak_to_strong"
    config.data.update(name="cityscapes", labeled_fraction=1 / 8, crop_size=(798, 798), scale_range=(0.5, 2.0))
    config.model.update(backbone="dinov2_small", head="dpt")
    config.train.update(steps=58_500, batch_size=8)
    config.optimizer.update(name="adamw", learning_rate=5e-6, head_multiplier=40.0, weight_decay=0.01)
    config.loss.update(ohem_threshold=0.7, ohem_share=200_000 / (2 * 798**2))
    config.predict.tile = 798
    return config
