"""Choosing inputs and their delays: a screening proposes them, and a swarm chooses among the proposals."""
