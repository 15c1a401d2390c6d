"""Diagnostic rules. Each module checks one aspect of a run and yields findings, which `rules` collects."""
