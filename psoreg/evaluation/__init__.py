"""Judging a fit: metrics, baselines, intervals, significance, importance and findings."""
