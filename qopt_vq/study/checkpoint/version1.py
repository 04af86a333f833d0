"""The keys under which release 0.2.0 stored its runs.

That release hashed pickled objects and positional lists of arguments, so its keys depend on the
class, attribute and parameter names of the time. The tables here fix those names.
"""

import pickle
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher
from scipy import sparse

from qopt_vq.model.model import Model
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.problems.cover.instance import CoverInstance
from qopt_vq.problems.cover.presolve import Presolved
from qopt_vq.problems.dissimilarity import Dissimilarity, get_submatrix
from qopt_vq.problems.ppnn.ranks import ClassQuota

from .description import Describer, get_parameter_defaults, list_argument_attributes

_VARIATIONAL_PARAMETERS = (
    "self sampler pass_manager reps seed shots cvar training max_evaluations initial_point "
    "optimizer converter polish"
)
#: The parameters of this package's constructors, by class.
_STORED_PARAMETERS = {
    "AnnealingSampler": "",
    "CombinedOptimizer": "self time_limit seed",
    "DimodOptimizer": (
        "self sampler num_reads seed embedding chain_multiples broken_chains converter polish "
        "parameters"
    ),
    "LocalSearchOptimizer": "self time_limit work_limit target seed threads",
    "PulpOptimizer": "self solver time_limit",
    "QAOAOptimizer": (
        f"{_VARIATIONAL_PARAMETERS} field_angles mixer initial_state warm_start epsilon"
    ),
    "QuantumAnnealingOptimizer": (
        "self annealing_time schedule shots seed auto_scale converter polish"
    ),
    "QuboOptimizer": "self converter polish",
    "RandomOptimizer": "self shots seed polish converter",
    "SamplingVQEOptimizer": f"{_VARIATIONAL_PARAMETERS} ansatz",
    "SimulatedQPU": "self topology h_noise j_noise num_sweeps seed",
    "ToQubo": "self penalty encoding slack presolve tune seed",
    "TreeSearchOptimizer": "self width exact max_nodes converter polish",
}
#: The classes and functions in a problem's pickle, as "module:name".
_STORED_GLOBALS = {
    Model: "qopt_vq.model.model:Model",
    PPNN: "qopt_vq.problems.ppnn.application:PPNN",
    ClassQuota: "qopt_vq.problems.ppnn.ranks:Quota",
    SetCoverVQ: "qopt_vq.problems.cover.application:SetCoverVQ",
    CoverInstance: "qopt_vq.problems.cover.instance:Cover",
    Presolved: "qopt_vq.problems.cover.instance:Presolved",
    Dissimilarity: "qopt_vq.problems.dissimilarity:Dissimilarity",
    get_submatrix: "qopt_vq.problems.dissimilarity:_look_up",
}
#: The stored names of the prototype problems' attributes, where they differ from today's.
_STORED_ATTRIBUTES = {
    "_class_indices": "_codes",
    "_candidate_classes": "_candidate_codes",
    "_weight_scale": "_unit",
    "_target_class": "_position",
    "_ball_mask": "_inside",
    "_ball_weights": "_balls",
    "_components": "_parts",
    "point_count": "size",
    "compute_entries": "entries",
    "fixed_prototypes": "chosen",
}


class Version1Describer(Describer):
    """Lists every argument without its name, defaults included."""

    def describe_arguments(self, value: Any, depth: int) -> list[Any]:
        owner = next(cls for cls in type(value).__mro__ if "__init__" in vars(cls))
        names = list(get_parameter_defaults(value))
        if owner.__module__.startswith("qopt_vq.") and owner.__name__ in _STORED_PARAMETERS:
            names = _STORED_PARAMETERS[owner.__name__].split()
        attributes = list_argument_attributes(value, names)
        # A later parameter that is not at its default makes this a run that 0.2.0 could not do.
        later = [a for a in Describer().describe_arguments(value, depth) if a[0] not in attributes]
        return [self.describe(getattr(value, name, None), depth) for name in attributes] + later


def compute_problem_hashes(problem: Model | PPNN | SetCoverVQ) -> tuple[str, ...]:
    """Return the values that ``joblib.hash(problem)`` could have in release 0.2.0.

    The hash includes scipy's cached format flags, which were set unless a model came from a file.
    """
    variants = (True, False) if isinstance(problem, Model) else (False,)
    return tuple(_Version1Hasher(has_flags).hash(problem) for has_flags in variants)


def _restore_layout(value: Any, has_format_flags: bool) -> Any:
    """Return an array or matrix with the strides and index type that it had in release 0.2.0."""
    if sparse.issparse(value):
        matrix = sparse.csr_array(value.shape)
        matrix.data = value.data.copy()
        matrix.indices, matrix.indptr = (
            value.indices.astype(np.int64),
            value.indptr.astype(np.int64),
        )
        if has_format_flags:
            matrix.has_canonical_format = True
        return matrix
    return value.copy() if isinstance(value, np.ndarray) else value


def _get_model_state(model: Model) -> dict[str, Any]:
    return {
        "names": model.names,
        "lower": model.lower,
        "upper": model.upper,
        "integer": model.integer_mask,
        "constant": model.constant,
        "linear": model.linear,
        "quadratic": model.quadratic,
        "unit": model.objective_scale,
        "row_names": model.row_names,
        "rows": model.constraint_matrix,
        "low": model.row_lower,
        "high": model.row_upper,
        "products": model.product_pairs,
        "step": model.objective_step,
        "noise": model.objective_error,
    }


class _Version1Hasher(NumpyHasher):
    """Hashes the pickle stream that the stored class and attribute names would give."""

    def __init__(self, has_format_flags: bool) -> None:
        super().__init__()
        self._has_format_flags = has_format_flags

    def save(self, obj: Any) -> None:
        if callable(obj) and id(obj) not in self.memo:
            for current, stored_name in _STORED_GLOBALS.items():
                if obj is current:
                    self.write(pickle.GLOBAL + stored_name.replace(":", "\n").encode() + b"\n")
                    self.memoize(obj)
                    return
        super().save(obj)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Model):
            state = {
                name: _restore_layout(value, self._has_format_flags)
                for name, value in _get_model_state(obj).items()
            }
        elif isinstance(obj, PPNN | SetCoverVQ | Dissimilarity | Presolved):
            state = {_STORED_ATTRIBUTES.get(name, name): item for name, item in vars(obj).items()}
        else:
            return NotImplemented
        return *obj.__reduce_ex__(self.proto)[:2], state
