"""A QUBO as arrays: what converters produce and what solvers consume."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray

from .model import Model, to_name_array
from .program import Program, as_model
from .qiskit_adapter import binary_program, set_objective
from .sparse_rows import extract_strict_upper_triangle, fold_to_upper_triangle


@dataclass(frozen=True)
class Qubo:
    """Minimise ``constant + linear @ a + a @ quadratic @ a`` over a in {0, 1}ⁿ.

    ``quadratic`` is strictly upper triangular and stores no zeros.
    """

    quadratic: sparse.csr_array
    linear: FloatArray
    constant: float = 0.0

    @classmethod
    def from_matrix(
        cls, matrix: Array | sparse.sparray, linear: Array, constant: float = 0.0
    ) -> Qubo:
        """Build from any square matrix, dense or sparse. Its diagonal joins the linear term."""
        upper = fold_to_upper_triangle(matrix)
        linear = np.asarray(linear, dtype=float) + upper.diagonal()
        return cls(extract_strict_upper_triangle(upper), linear, float(constant))

    @classmethod
    def from_program(cls, program: Program) -> Qubo:
        """Read a program of binaries without constraints. One that maximises is negated."""
        model = as_model(program)
        if len(model.row_names) or not model.binary_mask.all():
            name = [*model.row_names, *model.names[~model.binary_mask]][0]
            raise QiskitOptimizationError(
                f"The program is not a QUBO, because of {name!r}. Convert it with ToQubo first."
            )
        return cls.from_matrix(model.quadratic, model.linear, model.constant)

    def to_quadratic_program(self, names: Sequence[str] | None = None) -> QuadraticProgram:
        """Return the QUBO as a program, with variables x0, x1 … unless ``names`` are given."""
        n = self.num_variables
        if names is not None and len(names) != n:
            raise ValueError(f"names has {len(names)} entries, but the QUBO has {n} variables.")
        program = binary_program([f"x{k}" for k in range(n)] if names is None else names)
        set_objective(program, self.linear, self.quadratic, self.constant)
        return program

    def to_model(self, names: Sequence[str]) -> Model:
        """Return the model that ``as_model`` would read from ``to_quadratic_program(names)``."""
        n = len(names)
        return Model(
            names=to_name_array(names),
            lower=np.zeros(n),
            upper=np.ones(n),
            integer_mask=np.ones(n, dtype=bool),
            constant=float(self.constant),
            linear=self.linear,
            quadratic=self.quadratic,
            objective_scale=Fraction(1),
            row_names=to_name_array([]),
            constraint_matrix=sparse.csr_array((0, n)),
            row_lower=np.zeros(0),
            row_upper=np.zeros(0),
            product_pairs=np.empty((0, 2), np.int64),
        )

    @property
    def num_variables(self) -> int:
        return len(self.linear)

    def energies(self, bits: Array) -> FloatArray:
        """Return the energy of each row of ``bits``, which has shape (samples, n)."""
        a = np.asarray(bits, dtype=float)
        return self.constant + a @ self.linear + np.einsum("si,si->s", a @ self.quadratic, a)
