"""The verbs that users call: choose a route, then drive it.

Each verb has its own module, so that `fit` need not load JAX, nor `sample` pandas.
"""
