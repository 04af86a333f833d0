"""The text format of gvar. Only ``handler`` can be imported without pandas."""
