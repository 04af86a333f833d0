import subprocess
import sys
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures" / "archive_version2"


@pytest.mark.parametrize("name", ["hdf5", "mapping", "tagged", "table"])
def test_get_handler_on_load_imports_no_format_library(name):
    script = (
        "import sys; from qopt_vq import load; load(sys.argv[1])\n"
        "assert not {'h5py', 'pandas', 'qiskit', 'dimod', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, FIXTURES / f"{name}.qvq"], check=True)
