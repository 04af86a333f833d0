"""Skip markers for GLPK and CBC, which are optional on a developer's machine, but not in CI."""

import os
import shutil

import pytest

needs_glpk = pytest.mark.skipif(
    not shutil.which("glpsol") and not os.environ.get("CI"),
    reason="glpsol was not found: install it with `apt install glpk-utils`",
)


needs_cbc = pytest.mark.skipif(
    not shutil.which("cbc") and not os.environ.get("CI"),
    reason="cbc was not found: install it with `apt install coinor-cbc`",
)
