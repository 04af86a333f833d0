"""Row sources, array layouts and column scaling."""
