"""Settings of JAX that the engine, reconstruction and learning share."""

from pet_sim.files import cache_folder


def enable_compilation_cache() -> None:
    """Keep compiled kernels on disk, in the user's own JAX cache if they have set one.

    Call it before the first kernel runs. Later processes then load what they would compile.
    """
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("jax")))
        # JAX's default of one second would pass over most of our kernels.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
