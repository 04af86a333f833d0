"""Exact relations among the rows and columns of an array, which the guarantee preserves."""
