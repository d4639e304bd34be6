"""Runners for exported models that do not use Treadle: CUDA, emulated Metal, and a browser."""
