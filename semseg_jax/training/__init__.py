"""All the side effects of training: the one loop, checkpoints, logs and the work directory."""
