"""What each input does to each target. Start at `document.py`."""
