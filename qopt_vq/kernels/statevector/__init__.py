"""State vectors: the protocols in ``interface``, and their implementation in ``cpu``."""
