import numpy as np
import pytest
from qiskit_optimization import INFINITY, QiskitOptimizationError
from scipy import sparse

from qopt_vq.model.builder import Expression, ModelBuilder
from qopt_vq.model.qiskit_adapter import build_program, read_model


@pytest.mark.parametrize("maximize", [False, True])
def test_model_builder_build_equals_model_read_from_program(maximize):
    builder = ModelBuilder()
    n = builder.add_variable("n", -2, 3, is_integer=True)
    y = builder.add_variable("n", 0, INFINITY, is_integer=False)
    s = builder.add_spin("s")
    builder.add_constraint(None, Expression(1, [(n, 1)], [(s, y, 2), (n, n, 1)]), "<=", 4)
    builder.add_constraint("cancelled", Expression(0, [(y, 1)], [(n, y, 1), (y, n, -1)]), ">=", 1)
    builder.add_row("range", [(y, 2), (n, 1), (n, 1)], lower=-1, upper=5)
    model = builder.build(Expression(3, [(s, 1)], [(y, n, 2)]), maximize=maximize)

    assert model.names.tolist() == ["n", "n#2", "s"]
    assert model.row_names.tolist() == ["range", "range#2", "cancelled", "q0"]
    assert model.product_pairs.tolist() == [[n, n], [y, s]]
    for field, expected in vars(read_model(build_program(model))).items():
        actual = getattr(model, field)
        if sparse.issparse(expected):
            actual, expected = ((m.indptr, m.indices, m.data) for m in (actual, expected))
        np.testing.assert_equal(actual, expected, err_msg=field)


def test_model_builder_invalid_numbers_raise():
    builder = ModelBuilder()
    x = builder.add_variable("x", 0, 1, is_integer=False)
    with pytest.raises(QiskitOptimizationError, match="'x' is not a finite number"):
        builder.build(Expression(linear=[(x, np.nan)]))
    builder.add_variable("empty", 2, 1, is_integer=False)
    with pytest.raises(QiskitOptimizationError, match="'empty' has the lower bound 2"):
        builder.build()
