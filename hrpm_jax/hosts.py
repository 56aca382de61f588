"""Several hosts that run one command together. With one host nothing here imports JAX."""

from hrpm_jax.config import MachineSettings
from hrpm_jax.errors import SettingsError

_joined = False


def start(machine: MachineSettings) -> None:
    """Join any other hosts, and check that the device asked for is the one in use."""
    global _joined
    import jax

    if machine.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if machine.coordinator and not _joined:
        _join(machine)
        _joined = True
    elif not machine.coordinator and (machine.hosts or 1) > 1:
        raise SettingsError("machine.hosts needs machine.coordinator")
    try:
        found = jax.default_backend()
    except (RuntimeError, AssertionError) as error:
        raise SettingsError(f"JAX cannot start on the platform that JAX_PLATFORMS names ({error})") from None
    if machine.device not in ("auto", found):
        extra = {"gpu": "; install the cuda extra, and check the driver", "tpu": "; install the tpu extra"}
        raise SettingsError(f"machine.device = {machine.device}, but JAX is on {found}{extra.get(machine.device, '')}")


def _join(machine: MachineSettings) -> None:
    import jax
    from jax._src.clusters import ClusterEnv  # `initialize` would detect the address too, but then listen on all

    address, hosts, host, own = (
        None if machine.coordinator == "auto" else machine.coordinator,
        machine.hosts,
        machine.host,
        None,
    )
    if None in (address, hosts, host):
        address, hosts, host, own = ClusterEnv.auto_detect_unset_distributed_params(
            address, hosts, host, None, None, 300
        )
    if address is None or hosts is None or host is None or host >= hosts:
        raise SettingsError(
            "no cluster says who is who: set machine.coordinator, machine.hosts and a lower machine.host"
        )
    try:
        jax.distributed.initialize(address, hosts, host, own, "deactivate", coordinator_bind_address=address)
    except (RuntimeError, ValueError) as error:
        raise SettingsError(f"machine.coordinator = {address}: the hosts could not join ({error})") from None


def is_writer() -> bool:
    if not _joined:
        return True
    import jax

    return jax.process_index() == 0


def meet() -> None:
    """Wait for every host. They meet before and after each write, so all see the same files."""
    if _joined:
        from jax.experimental import multihost_utils

        multihost_utils.sync_global_devices("hrpm_jax")
