"""Four-rooms and Pinball, whose dynamics are compiled with Numba."""
