import os
from pathlib import Path

import pytest
from hypothesis import settings

from hrpm_jax import runtime

os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
runtime.configure()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def few_programs():
    """One process compiles thousands of programs here."""
    from hrpm_jax import devices  # not before `runtime.configure`

    devices.release_programs()


@pytest.fixture(scope="session")
def inputs():
    """Small files in vendors' layouts. Their values are invented."""
    return Path(__file__).with_name("inputs")


@pytest.fixture
def shared():
    """The folder of real market data, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("real market data is not at ../shared/data")
    return folder
