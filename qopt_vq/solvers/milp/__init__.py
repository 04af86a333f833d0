"""Mixed-integer solvers, with verified solutions."""
