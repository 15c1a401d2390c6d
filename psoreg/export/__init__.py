"""A model in a form that runs without psoreg."""
