"""Phantoms: a material grid and an activity grid, and the builders that fill them."""
