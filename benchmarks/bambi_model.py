"""The PyMC model that Bambi builds for a formula under montecert's default priors."""

import re


def build_model(formula, frame, family, priors, noncentered, link=None):
    """`priors` maps names to text, as montecert prints them."""
    import bambi

    def prior(name):
        numbers = [float(number) for number in re.search(r"\((.*)\)", priors[name])[1].split(",")]
        if len(numbers) == 1:
            return bambi.Prior("HalfNormal", sigma=numbers[0])
        return bambi.Prior("Normal", mu=numbers[0], sigma=numbers[1])

    given = {name: prior(name) for name in priors if "|" not in name}
    for name in priors.keys() - given.keys():
        given[name.removesuffix("_sigma")] = bambi.Prior("Normal", mu=0, sigma=prior(name))
    model = bambi.Model(formula, frame, family=family, link=link, priors=given, noncentered=noncentered)
    model.build()
    return model.backend.model
