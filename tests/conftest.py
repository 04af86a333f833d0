"""Settings that keep parallel test workers from wasting CPU time."""

import gc
import os

# The workers already occupy every core, so an idle library thread must not spin. These variables
# are read when the libraries load. A test of BLAS threading sets its own value.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_collection_finish():
    gc.freeze()  # excludes the imported libraries and the test items from later collections
