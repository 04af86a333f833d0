"""The bundle header, and the mapping between its fields and the stored JSON keys.

The keys and their order are part of the file format (docs/format.md). They must not change when a
field is renamed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .array_group import ArrayGroup, ArraySpec

BUNDLE_KEY = "bundle"  # in the container's top-level header


@dataclass(frozen=True, kw_only=True)
class BundleHeader:
    """A bundle's description. ``kind``, ``metadata`` and ``is_file`` are as in ``Contents``."""

    kind: str
    array_names: tuple[str, ...]
    metadata: dict[str, Any]
    is_file: bool
    groups: tuple[ArrayGroup, ...]

    @classmethod
    def from_json(cls, container_header: Mapping[str, Any]) -> BundleHeader:
        stored = container_header[BUNDLE_KEY]
        return cls(
            kind=stored["kind"],
            array_names=tuple(stored["names"]),
            metadata=stored["about"],
            is_file=stored["file"],
            groups=tuple(map(_parse_group, stored["cohorts"])),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the container's top-level header."""
        stored = {
            "kind": self.kind,
            "names": self.array_names,
            "about": self.metadata,
            "file": self.is_file,
            "cohorts": list(map(_serialize_group, self.groups)),
        }
        return {BUNDLE_KEY: stored}


def _parse_group(stored: Mapping[str, Any]) -> ArrayGroup:
    specs = tuple(
        ArraySpec(
            name=entry["name"],
            shape=tuple(entry["shape"]),
            dtype=entry["dtype"],
            sample_axis_count=entry["axes"],
            is_fortran=entry.get("fortran", False),
        )
        for entry in stored["entries"]
    )
    return ArrayGroup(specs, time_axis=stored["time_axis"], label_names=tuple(stored["tags"]))


def _serialize_group(group: ArrayGroup) -> dict[str, Any]:
    entries = [
        {
            "name": spec.name,
            "shape": spec.shape,
            "dtype": spec.dtype,
            "axes": spec.sample_axis_count,
            "fortran": spec.is_fortran,
        }
        for spec in group.specs
    ]
    return {"entries": entries, "time_axis": group.time_axis, "tags": group.label_names}
