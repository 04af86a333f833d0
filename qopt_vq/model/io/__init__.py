"""Model files, and the export of QUBOs to other packages and import of their samples."""
