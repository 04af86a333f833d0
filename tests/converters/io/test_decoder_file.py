"""Version 1 decoder files. The fixtures come from the released code: never regenerate them."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from qopt_vq.converters import read_decoder
from qopt_vq.converters.io.decoder_file import read_decoder_file, write_decoder_file

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "decoder_version1"
FIXTURE_NAMES = ["exact", "tuned", "discretized", "identity"]


def read_members(file):
    with zipfile.ZipFile(file) as archive:
        return [(name, archive.read(name)) for name in archive.namelist()]


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_read_decoder_version1_fixture_decodes_stored_values(name):
    expected = json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())
    decoder = read_decoder(FIXTURE_DIRECTORY / f"{name}.decoder.npz")
    samples = np.array(expected["samples"])
    assert decoder.kind == expected["kind"]
    assert (decoder.names, decoder.bit_names) == (expected["names"], expected["bit_names"])
    assert decoder.interpret(samples).tolist() == expected["interpreted"]
    assert [
        {"x": a.x.tolist(), "fval": a.fval, "feasible": a.feasible, "count": a.count}
        for a in decoder.decode(samples)
    ] == expected["answers"]


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_write_decoder_file_version1_fixture_reproduces_every_member(name):
    path, buffer = FIXTURE_DIRECTORY / f"{name}.decoder.npz", io.BytesIO()
    write_decoder_file(read_decoder_file(path), buffer)
    assert read_members(buffer) == read_members(path)
