"""Finds notebooks, checks their parameters, and runs them under papermill."""
