"""Your own photos and masks: a frozen DINOv2 under a light head, which learns from unlabelled photos too.

python main.py --config=configs/custom.py --workdir=runs/mine --config.data.images=photos --config.data.masks=masks

It is sized for the device. Add --baseline to learn whether the unlabelled photos helped. docs/guide.md has the rest.
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config(accelerator: bool = False) -> ConfigDict:
    config = defaults()
    config.method.name = "weak_to_strong"
    config.data.update(name="folder", long_side=672, crop_size=(168, 168), focus=0.7, max_unlabeled=120)
    config.model.update(backbone="dinov2_base", frozen=True, head="guided", head_width=128)
    config.train.update(steps=1200, batch_size=6, feature_scales=(1.0, 0.75), feature_views=120)
    config.train.update(log_every=100, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=5e-3, weight_decay=0.01, warmup=0.05)
    config.loss.update(class_balance=0.2, jaccard=1.0)
    # The student must find the teacher's labels among pasted objects, from half of the encoder's channels.
    config.weak_to_strong.update(strong_views=1, class_mix=True, dropout_exempt=0.0, cutmix=0.0)
    config.weak_to_strong.update(jitter=0.0, grey=0.0, blur=0.0)
    config.weak_to_strong.update(start=0.25, ema_decay=0.99, threshold=0.0, jaccard=1.0)
    if accelerator:
        config.data.max_unlabeled = 600
        config.train.update(steps=5000, batch_size=16, feature_scales=(1.0, 0.75, 1.25), feature_views=600)
        config.train.evaluations = 5
    return config
