"""Pictures of scanners, phantoms and runs."""
