"""Many of the chains' test models could be drawn exactly."""

from functools import partial

import montecert as mc

by_chains = partial(mc.sample, method="mcmc")
