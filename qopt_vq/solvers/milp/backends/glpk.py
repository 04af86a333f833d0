"""The backend for GLPK, through PuLP and the ``glpsol`` command."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pulp

from qopt_vq._utils.typing import BoolArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.result import Outcome

from .base import MilpResult
from .generic import PulpBackend, PulpRun

_LOG_NAME = "log"
_MAX_TIME_LIMIT = 2_000_000  # in seconds
_OUTCOME_BY_LOG_PATTERN = {
    "TIME LIMIT EXCEEDED": Outcome.TIME_LIMIT,
    "NO DUAL FEASIBLE|UNBOUNDED": Outcome.UNBOUNDED,
    "HAS NO (PRIMAL |INTEGER )?FEASIBLE": Outcome.INFEASIBLE,
    "TOLERANCE REACHED": Outcome.FEASIBLE,
}


class GlpkBackend(PulpBackend):
    """Runs a ``pulp.GLPK_CMD``, and reads the outcome and the bound from GLPK's log."""

    installation_hint = (
        "Install glpsol with `apt install glpk-utils`, `brew install glpk` or "
        "`conda install -c conda-forge glpk`"
    )
    has_relative_objective_tolerance = True  # 1e-7 of the objective's value

    def find_negligible_costs(self, model: Model) -> BoolArray:
        costs = np.abs(model.linear)
        # GLPK's tolerance is 1e-7, and it does miss costs of 1e-8 of the largest.
        is_negligible = costs < 1e-6 * costs.max(initial=0)
        if not model.objective_step and len(model.row_lower):
            # It first scales each variable so that its coefficients are near 1.
            column_scales = abs(model.constraint_matrix).max(axis=0).toarray().ravel()
            scaled_costs = costs / np.where(column_scales > 0, column_scales, 1)
            is_negligible |= scaled_costs < 1e-6 * scaled_costs.max()
        return is_negligible

    def _configure(self, solver: pulp.LpSolver, directory: Path) -> None:
        solver.options = [*solver.options, "--log", str(directory / _LOG_NAME)]
        if solver.timeLimit is not None:
            solver.timeLimit = min(math.ceil(solver.timeLimit), _MAX_TIME_LIMIT)

    def _refine_result(self, result: MilpResult, run: PulpRun) -> MilpResult:
        log = (run.directory / _LOG_NAME).read_text(errors="replace")
        outcomes = (o for pattern, o in _OUTCOME_BY_LOG_PATTERN.items() if re.search(pattern, log))
        bounds = re.findall(r"^\+.*>= +(-?\d\.\d+e[+-]\d+)", log, re.MULTILINE)
        bound = float(bounds[-1]) if bounds else -np.inf
        bound -= 1e-9 * abs(bound)  # the log rounds to ten digits
        return replace(result, outcome=next(outcomes, result.outcome), bound=bound)
