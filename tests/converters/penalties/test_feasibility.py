import itertools

import numpy as np
from docplex.mp.model import Model

from qopt_vq.converters.penalties.feasibility import train_for_feasibility
from qopt_vq.converters.penalties.pilot_runs import PilotAnnealer
from qopt_vq.converters.penalties.slack import add_slack
from qopt_vq.converters.penalties.trial import RowStatistics, Trial, TrialSettings
from qopt_vq.model.program import as_model


def build_round_robin(team_count):
    """Every pair meets once, and teams 0 to 3 meet at most once in the first four rounds."""
    model, pairs = Model(), list(itertools.combinations(range(team_count), 2))
    rounds = range(team_count - 1)
    x = model.binary_var_matrix(pairs, rounds)
    model.add_constraints(model.sum(x[pair, k] for k in rounds) == 1 for pair in pairs)
    for team, k in itertools.product(range(team_count), rounds):
        model.add(model.sum(x[pair, k] for pair in pairs if team in pair) == 1)
    model.add(model.sum(x[pair, k] for pair in pairs if pair[1] < 4 for k in rounds[:4]) <= 1)
    return as_model(model)


def test_train_for_feasibility_round_robin_gives_feasible_reads_from_random_starts():
    model, rng = build_round_robin(10), np.random.default_rng(0)
    form = add_slack(model)
    mask = np.zeros(len(form.bit_counts), bool)
    statistics = RowStatistics.from_model(form.without_slack, ~mask, mask, mask + np.nan)
    initial = Trial.create_initial(
        statistics, PilotAnnealer(form, mask), TrialSettings(2, 0.2, 100)
    )

    def count_feasible_reads(trial):
        bits = trial.pilot.sample_bits(trial.weights, trial.centers, 1000, rng)
        return np.count_nonzero(~model.find_violations(bits * 1.0).any(axis=1))

    trained, _ = train_for_feasibility(initial, rng)
    assert count_feasible_reads(trained) >= 56 > 1.2 * count_feasible_reads(initial)
