"""Proved envelopes, and rejection sampling from them."""

from montecert.exact._envelope import Envelope, Spread, draw
from montecert.exact._routes import ROUTES, Plan, duration, plan

__all__ = ["ROUTES", "Envelope", "Plan", "Spread", "draw", "duration", "plan"]
