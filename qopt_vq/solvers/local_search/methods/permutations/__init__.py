"""Methods for programs whose points are permutations: assignments, tours and routes."""
