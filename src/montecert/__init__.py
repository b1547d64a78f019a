"""Monte Carlo with certificates."""
