"""A program that keeps its arrays, and builds Qiskit's objects on first access."""

from dataclasses import fields
from threading import RLock
from typing import Any

import numpy as np
from qiskit_optimization import QuadraticProgram
from scipy import sparse

from .model import Model
from .qiskit_adapter import build_program, disable_gc, read_model

_lock = RLock()


class DeferredProgram(QuadraticProgram):
    """Becomes a plain ``QuadraticProgram`` when its contents are first read or assigned.

    Until then ``as_model`` returns ``model`` itself, so a file is converted to a QUBO without an
    object per variable and row. ``model`` must be in the canonical form of ``build_model``.
    """

    def __init__(self, model: Model, name: str) -> None:
        vars(self).update(_arrays=model, _name=name, _status=QuadraticProgram.Status.VALID)

    def __getattr__(self, name: str) -> Any:
        if name not in _DEFERRED_ATTRIBUTES:
            raise AttributeError(f"'QuadraticProgram' object has no attribute {name!r}")
        _build_objects(self)
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _DEFERRED_ATTRIBUTES:
            _build_objects(self)
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        _build_objects(self)
        return repr(self)


def get_variable_names(program: QuadraticProgram) -> list[str]:
    """Return the names of any program's own variables, without building a deferred one."""
    model = get_deferred_model(program) or get_reduced_model(program)
    return [v.name for v in program.variables] if model is None else model.original_names.tolist()


_DEFERRED_ATTRIBUTES = vars(QuadraticProgram()).keys() - {"_name", "_status"}


@disable_gc()
def _build_objects(program: QuadraticProgram) -> None:
    with _lock:
        state = vars(program)
        if "_arrays" not in state:
            return
        built_program = build_program(state["_arrays"])
        components: list[Any] = [
            built_program.objective,
            *built_program.linear_constraints,
            *built_program.quadratic_constraints,
        ]
        linear_expressions = [component.linear for component in components]
        quadratic_expressions = [
            built_program.objective.quadratic,
            *(c.quadratic for c in built_program.quadratic_constraints),
        ]
        for element in (
            *built_program.variables,
            *components,
            *linear_expressions,
            *quadratic_expressions,
        ):
            element._quadratic_program = program
        state.update({name: vars(built_program)[name] for name in _DEFERRED_ATTRIBUTES})
        if state["_arrays"].reduction:
            state["_reduced_model"] = state["_arrays"]
        del state["_arrays"]
        program.__class__ = QuadraticProgram


def get_deferred_model(program: QuadraticProgram) -> Model | None:
    """Return the model of a ``DeferredProgram`` whose objects are not yet built, or else None."""
    return vars(program).get("_arrays")


def get_reduced_model(program: QuadraticProgram) -> Model | None:
    """Return the model of a higher-order program, or None if ``program`` is not one.

    A program that was edited after its translation is an ordinary quadratic one.
    """
    if model := get_deferred_model(program):
        return model if model.reduction else None
    model = vars(program).get("_reduced_model")
    return model if model and _has_equal_arrays(model, read_model(program)) else None


def _has_equal_arrays(first: Model, second: Model) -> bool:
    values = ((getattr(first, f.name), getattr(second, f.name)) for f in fields(Model) if f.init)
    return all(
        a.shape == b.shape and not (a != b).nnz if sparse.issparse(a) else np.array_equal(a, b)
        for a, b in values
    )
