"""Nearest-prototype classifiers for scikit-learn."""

from .ppnn import PPNNClassifier
from .set_cover import SetCoverClassifier

__all__ = ["PPNNClassifier", "SetCoverClassifier"]
