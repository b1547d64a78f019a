"""Interval and CROWN bounds on networks, beside auto_LiRPA."""
