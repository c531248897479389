"""Paper A on PASCAL VOC with SBD, 1/8 labelled: DeepLab-v2, self-attention and spectral normalisation.

    python main.py --config=configs/voc_semi.py

Quoted, not reproduced: AdvSemiSeg scores 69.5 mIoU here from a COCO-trained backbone, and paper A reports 1.4 to 2.5
more. The default ImageNet weights cost 3 to 4 points; docs/methods/adversarial.md says how to load COCO's.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "adversarial"
    config.data.update(name="voc", labeled_fraction=1 / 8, crop_size=(321, 321), scale_range=(0.5, 1.6))
    config.model.update(backbone="resnet101", head="deeplabv2", attention=(3, 4))
    config.train.update(steps=20_000, batch_size=8)
    config.optimizer.update(learning_rate=2.5e-4, head_multiplier=10.0, weight_decay=1e-4, freeze_norms=True)
    return config
