"""State-vector simulation of the gate-model solvers."""
