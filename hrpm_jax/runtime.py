"""Process-wide JAX settings for the commands and benchmarks. The user's own environment wins."""

import os

import platformdirs

_MOST_CPU_DEVICES = 8
"""Each holds its own copy of the bars, and a training step has only a few windows."""


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure(cache: bool = True) -> None:
    """Use every core and its widest vectors, and keep compiled programs. Call it before importing JAX."""
    flags = os.environ.get("XLA_FLAGS", "")
    wanted = {
        "xla_cpu_prefer_vector_width": "512",
        "xla_cpu_copy_insertion_use_region_analysis": "true",  # fewer copies of the state in each step of a scan
    }
    # A device for each core, so that work dealt out to devices runs on all of them.
    if "xla_force_host_platform_device_count" not in flags:
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores(), _MOST_CPU_DEVICES)))
    if os.environ.get("JAX_NUM_CPU_DEVICES") == str(cores()):  # threads within an operation would only contend
        wanted["xla_disable_hlo_passes"] = "cpu-parallel-spec-assigner"
    os.environ["XLA_FLAGS"] = " ".join(
        [*flags.split(), *(f"--{name}={value}" for name, value in wanted.items() if name not in flags)]
    )
    if cache:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("hrpm_jax"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
