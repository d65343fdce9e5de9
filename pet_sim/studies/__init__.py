"""Study files and presets: TOML tables, and the scanners, phantoms and studies they name."""
