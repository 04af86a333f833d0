"""Exact conversion of quadratic programs to QUBOs."""

from qopt_vq.model.io.pauli import to_ising
from qopt_vq.model.qiskit_adapter import add_linear_constraints, binary_program, set_objective
from qopt_vq.model.qubo import Qubo

from .check import Verdict, check_qubo
from .conversion import Conversion
from .decoder import Answer, Decoder
from .discretize import Discretize
from .errors import InfeasibleError, PrecisionError
from .explanation import Explanation
from .io.qubo_file import read_decoder, write_qubo
from .stages import AddSlack, EncodeIntegers, LinearizeConstraints, Penalize, Presolve
from .to_qubo import ToQubo

__all__ = [
    "AddSlack",
    "Answer",
    "Conversion",
    "Decoder",
    "Discretize",
    "EncodeIntegers",
    "Explanation",
    "InfeasibleError",
    "LinearizeConstraints",
    "Penalize",
    "PrecisionError",
    "Presolve",
    "Qubo",
    "ToQubo",
    "Verdict",
    "add_linear_constraints",
    "binary_program",
    "check_qubo",
    "read_decoder",
    "set_objective",
    "to_ising",
    "write_qubo",
]
