"""Domain adaptation on CamVid, from its labelled frames by day to its unlabelled ones at dusk, sized for a CPU.

python main.py --config=configs/camvid_day_dusk.py --config.data.root=~/data/CamVid
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "multilevel_adaptation"
    config.data.update(name="camvid", look="day", eval_split="test", crop_size=(193, 193), scale_range=(0.75, 1.5))
    config.target.update(name="camvid", look="dusk")
    config.model.update(backbone="resnet18", head="encoder_decoder", output_stride=16)
    config.train.update(steps=1000, batch_size=4, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=2e-3, weight_decay=0.01, warmup=0.05)
    config.loss.class_balance = 0.5
    # With half of so few images unlabelled, classes flood that half. A confidence weight of 9 slows a short run.
    config.multilevel_adaptation.update(discriminator_width=32, w_confidence=1.5, alpha=0.9)
    # For method.name=weak_to_strong: DAFormer's class mixing, with a teacher that keeps up with a short run.
    config.weak_to_strong.update(strong_views=1, class_mix=True, cutmix=0.0, complementary_dropout=False)
    config.weak_to_strong.update(start=0.25, ema_decay=0.99, threshold=0.9)
    return config
