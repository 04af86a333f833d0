"""Translators of other packages' models that ``qopt_vq.solvers`` exports."""

from qopt_vq.model.io.bqm import from_bqm, to_bqm

from .milp.problem import from_pulp

__all__ = ["from_bqm", "from_pulp", "to_bqm"]
