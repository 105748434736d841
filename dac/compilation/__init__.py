"""Runs a pure tensor function eagerly, as a compiled C++ library, or as a CUDA graph."""
