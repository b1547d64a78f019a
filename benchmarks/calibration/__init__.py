"""Repeat every kind of certificate on problems with known answers, and count how often it misses."""
