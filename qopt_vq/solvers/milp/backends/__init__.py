"""One backend class each for HiGHS, GLPK and other PuLP solvers."""
