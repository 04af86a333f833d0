"""The spin system that the annealing kernel samples for a QUBO."""

from dataclasses import dataclass, replace

from qopt_vq.kernels.annealing import SpinSystem
from qopt_vq.model.ising import compute_ising_fields
from qopt_vq.model.qubo import Qubo
from qopt_vq.model.sparse_rows import count_row_entries

from .exact import Penalties

#: A longer row costs fewer terms per sweep as a square than as couplings.
_MAX_EXPANDED_LENGTH = 4
#: Couplings can use stored fields, so squares are faster only from this ratio of terms.
_MIN_TERM_RATIO = 4
_MIN_COUPLERS = 25_000


@dataclass(frozen=True, kw_only=True)
class FactoredQubo(Qubo):
    """A QUBO with the penalties of which it is the expansion."""

    penalties: Penalties


def factor_qubo(qubo: Qubo, penalties: Penalties | None) -> Qubo:
    """Return ``qubo``, with the ``penalties`` that built it if they are far faster to sample."""
    if penalties is None or qubo.quadratic.nnz < _MIN_COUPLERS:
        return qubo
    model = penalties.form.with_slack
    term_count = 2 * model.quadratic.nnz + 3 * model.constraint_matrix.nnz
    if 2 * qubo.quadratic.nnz < _MIN_TERM_RATIO * term_count:
        return qubo
    return FactoredQubo(qubo.quadratic, qubo.linear, qubo.constant, penalties=penalties)


def build_spin_system(qubo: Qubo) -> SpinSystem:
    """Return a system of spins s = 2a − 1 whose energy differs from the QUBO's by a constant."""
    if not isinstance(qubo, FactoredQubo):
        # With s = −Z, the fields change sign.
        return SpinSystem.from_ising(-compute_ising_fields(qubo), qubo.quadratic / 4)
    penalties, model = qubo.penalties, qubo.penalties.form.with_slack
    is_long = count_row_entries(model.constraint_matrix) > _MAX_EXPANDED_LENGTH
    system = build_spin_system(
        replace(penalties, weights=penalties.weights * ~is_long).build_qubo()
    )
    rows = model.constraint_matrix[is_long]
    row_scales = abs(rows).max(axis=1).toarray()
    weights = penalties.weights * penalties.scales * float(abs(model.objective_scale))
    targets = (model.row_lower + model.row_upper)[is_long] - rows.sum(axis=1)
    return replace(
        system,
        constraint_matrix=(rows / row_scales[:, None]).T.tocsr(),
        penalty_weights=weights[is_long] * row_scales**2 / 4,
        penalty_targets=targets / row_scales,
    )
