"""The race of `time_to_accuracy.py`. A runner, `with_….py`, needs only its library and NumPy."""
