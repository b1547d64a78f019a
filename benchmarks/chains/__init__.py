"""MCMC beside nutpie, NumPyro and BlackJAX, on posteriors from posteriordb."""
