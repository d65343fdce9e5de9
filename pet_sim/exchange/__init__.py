"""Other tools' files: phantoms and GATE output in, PETSIRD and CASToR out."""
