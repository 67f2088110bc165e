"""The parts of `counts.py`."""
