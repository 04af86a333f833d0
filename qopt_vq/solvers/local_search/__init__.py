"""Local search on a program's own variables."""
