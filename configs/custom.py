"""Your own photos and masks: a frozen DINOv2 under a light head, sized for the device.

python main.py --config=configs/custom.py --workdir=runs/mine --config.data.images=photos --config.data.masks=masks

Images without a mask are not used, because on this network no way of using them has helped in our measurements. To try
one on your data, add --config.method.name=weak_to_strong.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config(accelerator: bool = False) -> ConfigDict:
    config = defaults()
    config.data.update(name="folder", long_side=672, crop_size=(168, 168), focus=0.7)
    config.model.update(backbone="dinov2_base", frozen=True, head="guided", head_width=128)
    config.train.update(
        steps=2000, batch_size=8, feature_scales=(1.0, 0.75), feature_views=160, log_every=200, evaluations=1
    )
    config.optimizer.update(name="adamw", learning_rate=5e-3, weight_decay=0.01, warmup=0.05)
    config.loss.update(class_balance=0.2, jaccard=1.0)
    config.weak_to_strong.update(
        strong_views=1, start=0.4, threshold=0.8, class_balance=0.1, class_mix=True, cutmix=0.0
    )
    config.weak_to_strong.update(jitter=0.0, grey=0.0, blur=0.0, complementary_dropout=False)
    if accelerator:
        config.train.update(
            steps=5000, batch_size=16, feature_scales=(1.0, 0.75, 1.25), feature_views=480, evaluations=5
        )
    return config
