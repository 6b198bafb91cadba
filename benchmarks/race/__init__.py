"""The runners of `time_to_accuracy.py`. Each needs only its own library and NumPy."""
