"""Wasserstein certificates by Stein's method, and density from an unweighted graph."""

from typing import TYPE_CHECKING

from montecert.lazy import lazy_names

if TYPE_CHECKING:
    from montecert.stein._chain import Chain
    from montecert.stein._clt import clt_bound, clt_sample_size, kernel_bound
    from montecert.stein._constants import jitter_drift as jitter_drift
    from montecert.stein._constants import stein_factor as stein_factor
    from montecert.stein._diffusion import DiffusionComparison, diffusion_bound
    from montecert.stein._discrepancy import discrepancy, stein_kernel
    from montecert.stein._estimates import SampledMismatches, quantile_distance, sampled_mismatches
    from montecert.stein._graph import GraphDensity, graph_density
    from montecert.stein._kernel import density_discrepancy as density_discrepancy
    from montecert.stein._kernel_discrepancy import KernelDiscrepancy, kernel_discrepancy
    from montecert.stein._laws import Moments, Spherical
    from montecert.stein._pair import pair_bound
    from montecert.stein._quadrature import QUADRATURE as QUADRATURE

__all__ = [
    "Chain",
    "DiffusionComparison",
    "GraphDensity",
    "KernelDiscrepancy",
    "Moments",
    "SampledMismatches",
    "Spherical",
    "clt_bound",
    "clt_sample_size",
    "diffusion_bound",
    "discrepancy",
    "graph_density",
    "kernel_bound",
    "kernel_discrepancy",
    "pair_bound",
    "quantile_distance",
    "sampled_mismatches",
    "stein_kernel",
]

# Each module loads its own part of SciPy, so it waits until it is asked for.
# The names that `__all__` lacks serve the Langevin planner.
_HOMES = {
    "_chain": ("Chain",),
    "_clt": ("clt_bound", "clt_sample_size", "kernel_bound"),
    "_constants": ("jitter_drift", "stein_factor"),
    "_diffusion": ("DiffusionComparison", "diffusion_bound"),
    "_discrepancy": ("discrepancy", "stein_kernel"),
    "_estimates": ("SampledMismatches", "quantile_distance", "sampled_mismatches"),
    "_graph": ("GraphDensity", "graph_density"),
    "_kernel": ("density_discrepancy",),
    "_kernel_discrepancy": ("KernelDiscrepancy", "kernel_discrepancy"),
    "_laws": ("Moments", "Spherical"),
    "_pair": ("pair_bound",),
    "_quadrature": ("QUADRATURE",),
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
