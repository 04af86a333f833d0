"""Beam search and exact depth-first search of QUBOs."""
