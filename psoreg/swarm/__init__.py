"""Optimisers with an ask-and-tell interface. They do not depend on the networks."""
