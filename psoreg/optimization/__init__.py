"""The best inputs for a stored model. Start at `answer.py`."""
