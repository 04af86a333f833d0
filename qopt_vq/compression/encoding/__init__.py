"""Planning, rate search and writing of one array."""
