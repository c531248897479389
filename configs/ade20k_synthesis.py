"""Paper E on ADE20K, at 256x256. The paper gives no run length; this is about 200 epochs.

python main.py --config=configs/ade20k_synthesis.py --workdir=runs/ade20k --config.data.root=~/data
python main.py evaluate --workdir=runs/ade20k --inception=fid --segmenter=runs/a_segmenter
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "slnp_gan"
    config.data.update(name="ade20k", crop_size=(256, 256), scale_range=(286 / 256, 286 / 256))
    config.train.update(steps=250_000, batch_size=16)
    config.optimizer.update(name="amm_damped", learning_rate=1e-4)
    return config
