"""The run folder: its manifest, its writer and its reader."""
