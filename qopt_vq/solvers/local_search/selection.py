"""Choose the methods for a problem from its structure."""

from .methods.base import Method
from .methods.chains import ChainAnnealing
from .methods.groups import GroupAnnealing, TermWeighting, find_groups
from .methods.higher_order.constrained import ProductAnnealing
from .methods.higher_order.unconstrained import PolynomialAnnealing
from .methods.linear_programs import LinearProgramSearch
from .methods.packing import PackingAnnealing
from .methods.permutations.swaps import SwapAnnealing
from .methods.permutations.tours import PermutationTourAnnealing, RouteAnnealing, find_arc_variables
from .methods.propagation import FlipAnnealing, find_dependencies
from .methods.subset_sums import SubsetSumSearch
from .methods.weighting import ConstraintWeighting
from .problem import SearchProblem
from .structure import find_assignment


def select_methods(problem: SearchProblem) -> list[Method]:
    """Return the methods that apply to ``problem``, the main one first."""
    if reduction := problem.reduction:
        if reduction.objective:
            return [PolynomialAnnealing(problem, reduction)]
        fallbacks = ChainAnnealing(problem.tables), ConstraintWeighting(problem)
        return [ProductAnnealing(problem, reduction), *fallbacks]
    if assignment := find_assignment(problem.model):
        tour_method = PermutationTourAnnealing.detect(problem, assignment)
        return [tour_method or SwapAnnealing(problem, assignment)]
    if groups := find_groups(problem):
        has_conflicts = (groups.tables.coupling_values > 0).any()
        return [GroupAnnealing(groups), *([TermWeighting(groups)] if has_conflicts else [])]
    if PackingAnnealing.is_applicable(problem.model):
        return [PackingAnnealing(problem.model)]
    methods: list[Method] = [ChainAnnealing(problem.tables)]
    if SubsetSumSearch.is_applicable(problem):
        methods.append(SubsetSumSearch(problem))
    if dependencies := find_dependencies(problem):
        if (arc_variables := find_arc_variables(problem.model, dependencies)) is not None:
            methods.insert(0, RouteAnnealing(problem, dependencies, arc_variables))
        else:
            methods.append(FlipAnnealing(problem.tables, dependencies))
    elif LinearProgramSearch.is_applicable(problem):
        methods.insert(0, LinearProgramSearch(problem))
    if len(problem.model.row_lower):
        methods.append(ConstraintWeighting(problem))
    return methods
