"""What scripts/test-drivers.py runs in its guest."""
