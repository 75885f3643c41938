import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache


@pytest.fixture(autouse=True, scope="package")
def compile_once(tmp_path_factory):
    """Each command compiles its model's step anew, which would take most of these tests' time."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("xla")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    reset_cache()
    yield
    jax.config.update("jax_compilation_cache_dir", None)
    reset_cache()
