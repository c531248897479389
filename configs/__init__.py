"""The shipped configs. Installed, this folder is `semseg_jax.configs`."""
