"""NumPyro's `obs_mask`, which makes a latent copy of every row and masks the copies that nothing reads.

Masked, those copies would make the posterior improper. With their law, and no weight, they integrate to one.
"""

from collections.abc import Mapping

import jax.numpy as jnp

from montecert.densities.numpyro._laws import masks_of, unchecked, unwrapped
from montecert.densities.numpyro._runs import Message


def observed_twin(trace: Mapping[str, Message], name: str) -> Message | None:
    """The observed site that `obs_mask` made along with this latent one, if it did."""
    names, stem = list(trace), name.removesuffix("_unobserved")
    place = names.index(name)
    # A user may choose such names too, so the three sites must stand just as NumPyro makes them.
    if names[max(place - 1, 0) : place + 2] != [f"{stem}_observed", name, stem]:
        return None
    twin = trace[f"{stem}_observed"]
    return twin if twin.get("is_observed") and trace[stem]["type"] == "deterministic" else None


def has_other_mask(site: Message, twin: Message) -> bool:
    """Whether the user masks these rows too. `obs_mask` puts at most one mask on each site."""
    return len(masks_of(site["fn"])) + len(masks_of(twin["fn"])) > 2


def unmasked(site: Message) -> Message:
    """The latent site, whose masked copies have their law and no weight."""
    law, scale, counted = site["fn"], site["scale"], unwrapped(site["fn"])[1]
    if scale is not None and counted is not None:
        scale = jnp.where(counted.any(axis=tuple(range(-law.event_dim, 0))), scale, 1.0)
    return site | {"fn": unchecked(law, masked=False), "scale": scale}
