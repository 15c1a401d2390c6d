"""A model as a list of causal stages, and the one way to run such a list."""
