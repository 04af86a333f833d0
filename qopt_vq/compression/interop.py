"""The table reader that ``qopt_vq.compression`` exports."""

from qopt_vq.tables.reading import read_table

__all__ = ["read_table"]
