"""Helpers that have no domain logic."""
