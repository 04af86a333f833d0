"""Distortion, rank loss and the checks of the guarantee."""
