"""Pure functions of arrays: convolution, normalisation, attention, resizing, losses and optimizers."""
