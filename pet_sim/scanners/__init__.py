"""Scanners: placed crystals, and the builders that place them."""
