"""Everything that is known of a formula model before a route is chosen."""

from dataclasses import dataclass

from montecert.formulas import Block, Outcome
from montecert.models._description import Description
from montecert.models._families import Family
from montecert.models._identification import Identification
from montecert.models._likeness import Likeness
from montecert.models._prior_choice import PriorChoice
from montecert.models._priors import joint_prior
from montecert.models._ridge_sum import RidgeSum
from montecert.models._rows import Rows
from montecert.rounding import Integers


@dataclass(frozen=True)
class Parts:
    """A checked model. The design in `rows` is centred if the description's `uncentring` says so."""

    description: Description
    family: Family
    link: str
    outcome: Outcome
    rows: Rows
    # Where each row stood in the user's table.
    positions: Integers
    # The name of each group term's effects, and which terms are correlated.
    effects: tuple[str, ...]
    blocks: tuple[Block, ...]
    priors: PriorChoice
    likeness: Likeness
    identification: Identification

    @property
    def coefficient_prior(self) -> RidgeSum:
        """The joint prior of the sampled coefficients."""
        return joint_prior(tuple(self.priors.coefficients.values()))
