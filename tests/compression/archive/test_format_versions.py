"""Fixtures of format versions 2 and 3, which are never regenerated, decode to unchanged values."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import make_correlated_rows

from qopt_vq import append, load
from qopt_vq.cli import main
from qopt_vq.compression.archive.reader import ArrayReader

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "archive_version2"
VERSION_3_DIRECTORY = FIXTURE_DIRECTORY.with_name("archive_version3")
VERSION_3_NAMES = "appended fill matrices repeats sequences strata unit_vectors"
FIXTURE_NAMES = (
    "appended axes bits chain exact half hdf5 mapping parts patched principal sparse stock table "
    "tagged tied warped"
)


def compute_digest(archive):
    """Return the dtype, shape and checksum of the decoded rows and the kept rows' lossy form."""
    if isinstance(archive, Mapping):
        return {name: compute_digest(archive[name]) for name in archive}
    arrays = [archive.decode() if hasattr(archive, "decode") else np.asarray(archive)]
    if isinstance(archive, ArrayReader):
        _, kept_indices, lossy_rows = archive.decode_range(0, len(archive))
        arrays += [kept_indices.astype("<i8"), lossy_rows]
    checksum = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    return f"{arrays[0].dtype.str} {arrays[0].shape} {checksum}"


@pytest.mark.parametrize("name", FIXTURE_NAMES.split())
def test_load_version_2_fixture_decodes_to_expected_bytes(name):
    expected = json.loads((FIXTURE_DIRECTORY / "decoded.json").read_text())
    assert compute_digest(load(FIXTURE_DIRECTORY / f"{name}.qvq")) == expected[name]


@pytest.mark.parametrize("name", VERSION_3_NAMES.split())
def test_load_version_3_fixture_decodes_to_expected_bytes(name):
    expected = json.loads((VERSION_3_DIRECTORY / "decoded.json").read_text())
    assert compute_digest(load(VERSION_3_DIRECTORY / f"{name}.qvq")) == expected[name]


def test_load_version_2_fixture_restores_text_and_attributes(tmp_path):
    assert load(FIXTURE_DIRECTORY / "table.qvq").to_frame()["tag"].tolist() == ["π", "=N"] * 50
    assert main(["decompress", str(FIXTURE_DIRECTORY / "hdf5.qvq"), str(tmp_path / "a.h5")]) == 0
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["g"].attrs["unit"], file["n"][:].tolist()) == ("fm", list(range(7)))
        assert np.array_equal(file["g/x"], load(FIXTURE_DIRECTORY / "hdf5.qvq")["g/x"].decode())


def test_append_version_2_fixture_preserves_existing_rows(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "appended.qvq", tmp_path)
    original_rows = load(path).decode()
    assert np.array_equal(
        append(path, make_correlated_rows(700, 3)[600:]).decode()[:600], original_rows
    )
