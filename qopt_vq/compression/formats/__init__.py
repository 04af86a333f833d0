"""One handler for each input file format."""
