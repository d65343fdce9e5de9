"""One file for each family of models. `pet_learn.registry` gives them their names."""
