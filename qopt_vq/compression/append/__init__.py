"""Appending rows to an existing archive."""
