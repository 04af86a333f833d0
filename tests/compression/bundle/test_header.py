import json
import zipfile
from pathlib import Path

import pytest

from qopt_vq.compression.bundle.header import BundleHeader

FIXTURES = Path(__file__).parents[2] / "fixtures" / "archive_version2"


@pytest.mark.parametrize("name", ["hdf5", "mapping", "tagged"])
def test_bundle_header_to_json_reproduces_stored_keys_in_order(name):
    with zipfile.ZipFile(FIXTURES / f"{name}.qvq") as file:
        stored = json.loads(file.read("header.json"))
    actual = BundleHeader.from_json(stored).to_json()
    assert json.dumps(actual) == json.dumps({"bundle": stored["bundle"]})
