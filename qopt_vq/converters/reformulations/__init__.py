"""Alternative models of a program that may be easier to sample. Pilot runs choose among them."""
