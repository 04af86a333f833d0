"""Checks for the notebooks' exercises. An incorrect answer gets a counterexample."""

from . import word_problems
from .formulation import WordProblem, check_formulation, check_penalty, check_reduction
from .lessons import (
    check_chain_strength,
    check_code_qubo,
    check_correction,
    check_edge_gate,
    check_embedding,
    check_gap,
    check_iris_prototypes,
    check_ising,
    check_places,
    check_ratio,
    check_ring_angles,
    check_samples_needed,
    check_typical_time,
)
from .result import CheckResult

__all__ = [
    "CheckResult",
    "WordProblem",
    "check_chain_strength",
    "check_code_qubo",
    "check_correction",
    "check_edge_gate",
    "check_embedding",
    "check_formulation",
    "check_gap",
    "check_iris_prototypes",
    "check_ising",
    "check_penalty",
    "check_places",
    "check_ratio",
    "check_reduction",
    "check_ring_angles",
    "check_samples_needed",
    "check_typical_time",
    "word_problems",
]
