"""Proved envelopes, and rejection sampling from them."""

from montecert.exact._boxes import MOST_VARIANCES
from montecert.exact._envelope import Envelope, Spread, draw
from montecert.exact._pilot import Plan, duration
from montecert.exact._routes import ROUTES, plan

__all__ = ["MOST_VARIANCES", "ROUTES", "Envelope", "Plan", "Spread", "draw", "duration", "plan"]
