"""Figures from finished cubes and tables."""
