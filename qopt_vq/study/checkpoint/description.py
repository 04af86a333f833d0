"""Describe a solver by its class and constructor arguments, for a checkpoint's key."""

import dataclasses
import inspect
import io
import pickle
from collections.abc import Mapping
from functools import partial
from numbers import Number
from typing import Any

import joblib
import numpy as np
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import PassManager

# These arguments change no result, so changing them must not repeat paid runs.
_IGNORED_ARGUMENTS = {"max_submissions", "callback", "progress"}
_MAX_DEPTH = 4


class Describer:
    """Builds descriptions that are the same in every process, before and after an object's use.

    An argument at its default value is omitted, so a new parameter changes no description.

    Attributes:
        defaults: the omitted values by ``Class.parameter``, from which a changed default is seen.
    """

    def __init__(self) -> None:
        self.defaults: dict[str, str] = {}

    def describe(self, value: Any, depth: int = _MAX_DEPTH) -> Any:
        """Return nested lists of strings. Objects below ``depth`` levels give only their class."""
        if isinstance(value, Number | str | None):
            return repr(value)
        if isinstance(value, Mapping):
            return sorted((str(key), self.describe(item, depth)) for key, item in value.items())
        if isinstance(value, np.ndarray | np.bool_):
            return self.describe(value.tolist(), depth)
        if isinstance(value, list | tuple | range):
            return [self.describe(item, depth) for item in value]
        if isinstance(value, QuantumCircuit):  # its name holds a counter, and omits its gates
            return [
                (gate.name, str(gate.params), [value.find_bit(q).index for q in gate.qubits])
                for gate in value.data
            ]
        if isinstance(value, BackendV2):
            # Aer's name omits its noise and method. A fake backend's options change with use.
            if type(value).__module__.startswith("qiskit_aer."):
                return [value.name, self.describe(dict(value.options.items()), 0)]
            return value.name
        if hasattr(value, "noise_instructions"):  # Aer's NoiseModel, whose errors have random ids
            errors = value.to_dict(serializable=True)["errors"]
            return sorted(joblib.hash(repr(error | {"id": None})) for error in errors)
        if isinstance(value, PassManager):
            return [type(task).__name__ for task in value.to_flow_controller().tasks]
        if hasattr(type(value), "model_dump"):  # IBM's options
            return self.describe(value.model_dump(), depth)
        if isinstance(value, SparsePauliOp):
            return self.describe(value.to_list(), depth)
        if depth and isinstance(getattr(value, "settings", None), Mapping):  # Qiskit's optimizers
            return [type(value).__qualname__, self.describe(value.settings, depth - 1)]
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords], depth)
        if inspect.isfunction(value) and depth:  # all lambdas have the same name
            code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [code.co_code.hex(), code.co_names, code.co_consts, value.__defaults__, cells]
            return self.describe(parts, depth - 1)
        if inspect.isroutine(value):
            return getattr(value, "__qualname__", None)
        arguments = self.describe_arguments(value, depth - 1) if depth else []
        return [type(value).__qualname__, self._describe_device(value), *arguments]

    def describe_arguments(self, value: Any, depth: int) -> list[Any]:
        """Return the name and description of each constructor argument that is not a default."""
        parameters = get_parameter_defaults(value)
        arguments = []
        for name in list_argument_attributes(value, list(parameters)):
            if not hasattr(value, name):
                continue
            description = self.describe(getattr(value, name), depth)
            default = parameters.get(name.removeprefix("_"), inspect.Parameter.empty)
            if description == self.describe(default, depth):
                self.defaults[f"{type(value).__qualname__}.{name}"] = repr(description)
            else:
                arguments.append((name, description))
        return arguments

    def _describe_device(self, value: Any) -> Any:
        """Identify the device behind a sampler, which its constructor arguments may not do."""
        if isinstance(properties := getattr(value, "properties", None), Mapping):
            # A QPU keeps its chip_id when it loses a qubit, but gets a new graph_id.
            graph_id = getattr(getattr(value, "solver", None), "graph_id", None)
            return properties.get("chip_id"), graph_id
        if backend := getattr(value, "backend", None):  # a method of IBM's sampler
            return self.describe(backend() if callable(backend) else backend, 0)
        if hasattr(value, "from_backend"):  # Aer's sampler does not expose the backend it copied
            finder = _BackendFinder(io.BytesIO())
            finder.dump(value)
            return self.describe(finder.backend, 0)
        return None


def get_parameter_defaults(value: Any) -> dict[str, Any]:
    """Return the default of each parameter of an object's constructor, if that is Python code."""
    constructor = type(value).__init__
    if not inspect.isfunction(constructor):
        return {}
    return {name: p.default for name, p in inspect.signature(constructor).parameters.items()}


def list_argument_attributes(value: Any, parameter_names: list[str]) -> list[str]:
    """Return the sorted names of the attributes that may hold these constructor parameters."""
    if not parameter_names:
        return []
    # A composite stores its sampler as "child", and PuLP its extra keywords as "optionsDict".
    names = {*parameter_names, "child", "optionsDict"}
    if hasattr(value, "children"):  # Ocean's composites keep their options private
        names.update([f"_{name}" for name in names], ["_truncate_kwargs"])
    if dataclasses.is_dataclass(value):  # pydantic's take their fields as **kwargs
        names.update(field.name for field in dataclasses.fields(value))
    return sorted(names - _IGNORED_ARGUMENTS)


class _BackendFinder(pickle.Pickler):
    """Records the backend that an object references, by pickling the object."""

    backend: BackendV2 | None = None

    def persistent_id(self, obj: Any) -> str | None:
        if not isinstance(obj, BackendV2):
            return None
        self.backend = obj
        return obj.name
