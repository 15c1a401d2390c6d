"""Comparison of PSO with other models on identical rows, with significance tests of the differences."""
