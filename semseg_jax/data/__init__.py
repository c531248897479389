"""From data sets on disk to batches: sources, classes, splits, checks and streams."""
