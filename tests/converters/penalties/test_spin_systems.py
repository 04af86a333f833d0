import numpy as np
import pytest
from docplex.mp.model import Model

from qopt_vq.converters import ToQubo
from qopt_vq.converters.penalties.spin_systems import FactoredQubo, build_spin_system, factor_qubo


@pytest.mark.parametrize("options", [{}, {"slack": "unbalanced"}])
def test_build_spin_system_factored_qubo_has_the_energies_of_its_expansion(options):
    rng, model = np.random.default_rng(0), Model()
    x = model.binary_var_list(300)
    model.add(model.dot(x, rng.integers(1, 50, 300).tolist()) <= 900)
    model.add(model.sum(x[:200]) == 20)
    model.add(x[0] + x[1] <= 1)
    model.maximize(model.dot(x, (rng.integers(1, 90, 300) / 4).tolist()) - 3 * x[4] * x[5])
    conversion = ToQubo(**options).prepare(model)
    qubo = factor_qubo(conversion.qubo, conversion.penalties)
    assert isinstance(qubo, FactoredQubo)
    system, bits = build_spin_system(qubo), rng.random((20, qubo.num_variables)) < 0.1
    spins = 2.0 * bits - 1
    energies = spins @ system.h + np.einsum("ri,ri->r", spins @ system.couplings, spins) / 2
    residuals = spins @ system.constraint_matrix - system.penalty_targets
    energies += residuals**2 @ system.penalty_weights
    assert system.couplings.nnz == 4
    assert np.diff(energies) == pytest.approx(np.diff(qubo.energies(bits)))
