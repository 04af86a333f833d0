"""Several arrays, or an entire file, in one archive."""
