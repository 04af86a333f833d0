from dataclasses import replace

import pytest

from qopt_vq.study.exercises import WordProblem, check_formulation, check_reduction

CHOOSE_ONE = WordProblem(
    labels=["a", "b", "c"],
    objective_name="cost",
    objective=lambda x: x @ [2, 3, 4],
    constraints={"exactly one": lambda x: x.sum() == 1},
)


@pytest.mark.parametrize(
    ("weight", "expected"), [(1, False), (2, False), (2.01, True), (1e10, True)]
)
def test_check_formulation_accepts_exactly_the_sufficient_weights(weight, expected):
    result = check_formulation(lambda x: x @ [2, 3, 4] + weight * (x.sum() - 1) ** 2, CHOOSE_ONE)
    assert bool(result) is expected
    assert expected or result.reason.startswith('{} violates "exactly one"')


def test_check_formulation_infeasible_tie_reports_strict_bound():
    result = check_formulation(lambda x: x @ [2, 3, 4] + 2 * (x.sum() - 1) ** 2, CHOOSE_ONE)
    assert "has energy 2. Its energy must be above 2" in result.reason
    assert "A tie is wrong" in result.reason


@pytest.mark.parametrize(("scale", "offset"), [(7, 0), (1, 5), (7, 5)])
def test_check_formulation_rescaled_energy_fails_only_penalty_form(scale, offset):
    def compute_energy(x):
        return scale * (x @ [2, 3, 4] + 3 * (x.sum() - 1) ** 2) + offset

    assert check_formulation(compute_energy, CHOOSE_ONE)
    result = check_formulation(compute_energy, replace(CHOOSE_ONE, requires_penalty_form=True))
    assert not result
    assert result.reason.endswith("Its energy must be 2.")


@pytest.mark.parametrize(("coefficient", "expected"), [(4, True), (3, False)])
def test_checks_huge_weight_does_not_hide_wrong_coefficient(coefficient, expected):
    formulation_result = check_formulation(
        lambda x: x @ [2, 3, coefficient] + 1e14 * (x.sum() - 1) ** 2,
        replace(CHOOSE_ONE, requires_penalty_form=True),
    )
    reduction_result = check_reduction(
        lambda a, b, c, z: coefficient * z * c + 1e14 * (a * b - 2 * (a + b) * z + 3 * z),
        lambda a, b, c: 4 * a * b * c,
    )
    assert bool(formulation_result) is bool(reduction_result) is expected


def test_check_formulation_unexpected_parameter_is_reported():
    assert "must take only x" in check_formulation(lambda x, s: 0, CHOOSE_ONE).reason


def test_check_formulation_invalid_problem_raises():
    with pytest.raises(ValueError, match="13 bits"):
        check_formulation(sum, WordProblem(["bit"] * 13, "cost", sum))
    with pytest.raises(ValueError, match="no feasible solution"):
        check_formulation(sum, WordProblem(["bit"], "cost", sum, {"two": lambda x: x.sum() == 2}))
