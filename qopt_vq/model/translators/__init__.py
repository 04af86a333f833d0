"""Translators from the models of other packages to ``Model``."""
