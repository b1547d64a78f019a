"""The formula models, as (formula, family). They take montecert's default priors."""

FORMULAS = {
    "kidiq": ("kid_score ~ mom_hs * mom_iq", "gaussian"),
    "diamonds": ("y ~ " + " + ".join(f"x{at}" for at in range(1, 25)), "gaussian"),
    "kilpisjarvi": ("y ~ x", "gaussian"),
    "wells": ("switched ~ dist + arsenic + educ + assoc", "bernoulli"),
    "radon": ("log_radon ~ floor + log_uppm + (1|county)", "gaussian"),
    "irt": ("y ~ (1|item) + (1|person)", "bernoulli"),
}
