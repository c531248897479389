"""Networks: backbones, heads, the segmenter that joins any two, and the discriminator."""
