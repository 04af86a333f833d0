import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys
from qopt_vq._utils.atomic_write import atomic_path
signal.signal({0}, signal.{1})
with atomic_path(sys.argv[1]) as path:
    path.write_text("new")
    signal.raise_signal({0})
"""


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_atomic_path_signal_leaves_no_partial_file(tmp_path, number, handler):
    (tmp_path / "out").write_text("old")
    script = SCRIPT.format(int(number), handler)
    status = subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode
    left = [path.read_text() for path in tmp_path.iterdir()]
    assert (status, left) == ((-number, ["old"]) if handler == "SIG_DFL" else (0, ["new"]))
