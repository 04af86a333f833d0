"""Bias-corrected estimates and moments."""
