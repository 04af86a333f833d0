"""Whitening, prediction and codebook training."""
