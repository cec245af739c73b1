"""Turns a run folder into a page and a summary. It knows no experiment and touches no device."""
