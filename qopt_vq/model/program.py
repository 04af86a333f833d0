"""The entry points for a program of any package."""

from abc import ABC
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from qiskit_optimization import QuadraticProgram
from scipy import sparse

from .deferred import DeferredProgram, get_deferred_model, get_reduced_model
from .model import Model
from .qiskit_adapter import disable_gc, read_model
from .translators.dimod_models import translate_bqm, translate_cqm
from .translators.docplex_models import translate_docplex
from .translators.mapper_problems import translate_mapper
from .translators.polynomials import translate_binary_polynomial, translate_pauli_operator
from .translators.pulp_problems import translate_pulp
from .translators.qubo_coefficients import translate_qubo_dict, translate_qubo_matrix

#: Returns the model and the program's name.
type _Translator = Callable[[Any], tuple[Model, str]]

#: Keyed by package and class name, so that the lookup imports none of the packages.
_TRANSLATORS: dict[tuple[str, str], _Translator] = {
    ("builtins", "dict"): translate_qubo_dict,
    ("dimod", "BinaryPolynomial"): translate_binary_polynomial,
    ("dimod", "BinaryQuadraticModel"): translate_bqm,
    ("dimod", "ConstrainedQuadraticModel"): translate_cqm,
    ("dimod", "QuadraticModel"): translate_cqm,
    ("docplex", "Model"): translate_docplex,
    ("pulp", "LpProblem"): translate_pulp,
    ("qiskit", "SparsePauliOp"): translate_pauli_operator,
    ("qiskit_addon_opt_mapper", "OptimizationProblem"): translate_mapper,
}


def _find_translator(kind: type) -> _Translator | None:
    keys = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_TRANSLATORS[key] for key in keys if key in _TRANSLATORS), None)


if TYPE_CHECKING:
    type ForeignProgram = Any
else:

    class ForeignProgram(ABC):  # noqa: B024
        """Another package's model. ``isinstance`` matches each type with a translator."""

        @classmethod
        def __subclasshook__(cls, program_type: type) -> bool:
            return _find_translator(program_type) is not None


# Not a ``type`` statement, because ``isinstance`` does not accept those.
Program = QuadraticProgram | ForeignProgram


def as_program(program: Program) -> QuadraticProgram:
    """Return a ``QuadraticProgram`` as it is, and another package's model as one.

    It takes docplex's ``Model``, PuLP's ``LpProblem``, dimod's binary, constrained and plain
    quadratic models, and qiskit-addon-opt-mapper's ``OptimizationProblem``. The variables keep
    their order and are named ``str(label)``. A spin s becomes the bit (s + 1) / 2. An unsupported
    feature raises a ``QiskitOptimizationError`` that names it.

    It also takes an ``OptimizationApplication``, a ``Qubo``, a QUBO dict ``{(u, v): coefficient}``,
    and a square matrix Q, dense or sparse, whose objective is ``x @ Q @ x``.

    dimod's ``BinaryPolynomial``, a diagonal ``SparsePauliOp`` and opt-mapper's problems may have
    any degree. Their program ends in auxiliary variables, which results and decoders omit.
    """
    program = _unwrap_application(program)
    if isinstance(program, QuadraticProgram):
        return program
    return DeferredProgram(*_translate(program))


def as_model(program: Program) -> Model:
    """Return the arrays of a program of any package. Raise if a coefficient is not finite."""
    program = _unwrap_application(program)
    if not isinstance(program, QuadraticProgram):
        return _translate(program)[0]
    return get_deferred_model(program) or get_reduced_model(program) or read_model(program)


def _unwrap_application(program: Program) -> Program:
    """Return the program of an application or a ``Qubo``, and any other argument unchanged."""
    if hasattr(type(program), "to_quadratic_program"):
        return cast("Any", program).to_quadratic_program()
    return program


def _translate(program: ForeignProgram) -> tuple[Model, str]:
    if translator := _find_translator(type(program)):
        with disable_gc():
            return translator(program)
    if isinstance(program, np.ndarray | list | tuple) or sparse.issparse(program):
        return translate_qubo_matrix(program)
    raise TypeError(
        "Expected a QuadraticProgram, an application, a QUBO dict, a square matrix, a "
        "SparsePauliOp, or a model of docplex, PuLP, dimod or qiskit-addon-opt-mapper, not "
        f"{type(program).__name__}. Use read_program() on a file."
    )
