"""Gate-model solvers: QAOA, VQE and closed-system quantum annealing."""
