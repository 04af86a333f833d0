import numba
from numba.core import event

from qopt_vq._utils.timer import timer
from qopt_vq.kernels import jit as _jit  # noqa: F401  It makes numba stop the clock.


def test_timer_pauses_while_numba_compiles():
    readings = []

    class Reader(event.Listener):
        def on_start(self, _):
            readings.append(timer())

        on_end = on_start

    with event.install_listener("numba:compile", Reader()):
        numba.njit(lambda x: x + 1)(1)
    assert len(readings) == 2
    assert readings[0] == readings[1] < timer()
