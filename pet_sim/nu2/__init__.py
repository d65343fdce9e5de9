"""The performance tests of NEMA NU 2, as far as a simulation needs them."""
