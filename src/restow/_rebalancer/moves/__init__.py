"""Start each move and follow it to its end. Read `tracker.py` and `../phases.py` first."""
