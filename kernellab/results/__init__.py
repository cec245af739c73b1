"""Comparisons, their statistics and plots, and the run folder. Nothing here needs a device."""
