"""The archive file format, and decoding that needs only numpy."""
