"""QUBO files and the decoder files that accompany them."""
