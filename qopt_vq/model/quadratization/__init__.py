"""Exact reduction of higher-order programs to quadratic ones, by auxiliary variables."""
