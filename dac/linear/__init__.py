"""Online linear agents for four-rooms and Pinball, compiled with Numba."""
