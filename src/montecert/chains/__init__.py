"""Many Markov chains at once, and their diagnostics."""
