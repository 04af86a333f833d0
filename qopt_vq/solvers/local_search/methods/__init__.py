"""The search methods. Each applies to programs of one structure, which it detects itself."""
