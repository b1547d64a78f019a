"""What the NumPyro and PyMC adapters share: a model as named sites, traced once and assembled into a `Density`."""

from montecert.densities.sites._assembly import Site, Sites, assemble
from montecert.densities.sites._checks import (
    check_counted_once,
    check_finite,
    check_observations,
    check_round_trip,
    discrete_latent,
    no_latents,
    read_init,
)
from montecert.densities.sites._layers import Prior
from montecert.densities.sites._program import Keep, Output, Program, Shape

__all__ = [
    "Keep",
    "Output",
    "Prior",
    "Program",
    "Shape",
    "Site",
    "Sites",
    "assemble",
    "check_counted_once",
    "check_finite",
    "check_observations",
    "check_round_trip",
    "discrete_latent",
    "no_latents",
    "read_init",
]
