import pytest
from matplotlib.figure import Figure
from sampler_cases import make_dense_program

from qopt_vq.solvers import DecomposingOptimizer, RandomOptimizer
from qopt_vq.study import plot_decomposition


def test_plot_decomposition_curve_follows_records():
    result = DecomposingOptimizer(RandomOptimizer(4), 12, 5).solve(make_dense_program(20))
    line = plot_decomposition({"control": result}, -50, Figure().subplots()).lines[0]
    assert line.get_label() == "control"
    assert list(line.get_ydata()) == [record.objective for record in result.details.subproblems]
    assert line.get_xdata()[-1] == result.details.call_count == 5


def test_plot_decomposition_other_result_raises():
    with pytest.raises(ValueError, match="DecomposingOptimizer"):
        plot_decomposition({"plain": RandomOptimizer().solve(make_dense_program(3))})
