"""The attributes of an HDF5 dataset and of the groups above it, as JSON for an archive's header."""

import base64
import io
from typing import Any

import numpy as np

from qopt_vq.compression.archive.container import report_corruption


def read_attributes(dataset: Any) -> list[dict[str, Any]]:
    """Return the dataset's attributes, then its parent's, and so on. References are omitted."""
    levels, node = [], dataset
    while True:
        encoded = {
            name: _encode_attribute(node.attrs, name)
            for name in node.attrs
            if isinstance(name, str)
        }
        levels.append({name: value for name, value in encoded.items() if value is not None})
        if node.name in (None, "/"):
            return levels if any(levels) else []
        node = node.parent


def write_attributes(dataset: Any, levels: list[dict[str, Any]]) -> None:
    """Write the result of ``read_attributes`` to ``dataset`` and the groups above it."""
    import h5py

    node = dataset
    for level in levels:
        for name, stored in level.items():
            with report_corruption(f"Attribute {name!r}"):
                if "opaque" in stored:
                    _write_opaque_attribute(node, name, stored)
                    continue
                if "text" in stored:
                    # h5py reads bytes that are not UTF-8 as surrogates, and writes only bytes.
                    value = np.array(stored["text"], h5py.string_dtype())
                    value.flat[:] = [text.encode(errors="surrogateescape") for text in value.flat]
                else:
                    value = np.load(io.BytesIO(base64.b64decode(stored["npy"])))
            node.attrs[name] = value
        node = node.parent


def _write_opaque_attribute(node: Any, name: str, stored: dict[str, Any]) -> None:
    from h5py import h5a, h5s, h5t

    datatype = h5t.create(h5t.OPAQUE, stored["size"])
    if stored["tag"]:
        datatype.set_tag(stored["tag"].encode("latin-1"))
    data = np.frombuffer(base64.b64decode(stored["opaque"]), f"V{stored['size']}")
    space = h5s.create_simple(tuple(stored["shape"]))
    h5a.create(node.id, name.encode(), datatype, space).write(
        data.reshape(stored["shape"]), datatype
    )


def read_opaque_attribute(attributes: Any, name: str) -> dict[str, Any] | None:
    """Return an opaque attribute as JSON, or None. h5py reads only the opaque ones it wrote."""
    from h5py import h5t

    attribute = attributes.get_id(name)
    datatype, shape = attribute.get_type(), attribute.shape
    if datatype.get_class() != h5t.OPAQUE or shape is None:
        return None
    attribute.read(array := np.empty(shape, f"V{datatype.get_size()}"), datatype)
    data, tag = base64.b64encode(array.tobytes()).decode(), datatype.get_tag().decode("latin-1")
    return {"opaque": data, "size": datatype.get_size(), "shape": shape, "tag": tag}


def _encode_attribute(attributes: Any, name: str) -> dict[str, Any] | None:
    if opaque := read_opaque_attribute(attributes, name):
        return opaque
    array = np.asarray(attributes[name])
    if array.dtype.kind in "UO" or array.dtype.hasobject:
        is_text = all(isinstance(item, str) for item in array.flat)
        return {"text": array.tolist()} if is_text else None
    file = io.BytesIO()
    np.save(file, array.view(np.lib.format.drop_metadata(array.dtype)))
    return {"npy": base64.b64encode(file.getvalue()).decode()}
