"""The members of the portfolio, other than local search."""
