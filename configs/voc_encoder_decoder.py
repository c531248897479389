"""Paper B on PASCAL VOC with SBD, 1/8 labelled: the encoder-decoder, with no attention or spectral normalisation.

    python main.py --config=configs/voc_encoder_decoder.py

Quoted, not reproduced: paper B reports 3.6 mIoU over its supervised baseline.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "adversarial"
    config.data.update(name="voc", labeled_fraction=1 / 8, crop_size=(321, 321), scale_range=(0.5, 1.6))
    config.model.update(backbone="resnet101", head="encoder_decoder")
    config.train.update(steps=20_000, batch_size=8)
    config.optimizer.update(learning_rate=2.5e-4, head_multiplier=10.0, weight_decay=1e-4, freeze_norms=True)
    config.adversarial.spectral_norm = False
    return config
