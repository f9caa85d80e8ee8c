"""XLA's CUDA compiler, aimed at a card that isn't there. Nothing runs, so nothing is timed."""

import importlib.metadata
import os
from unittest import mock

import equinox as eqx
import jax
import pytest
from jax.experimental import topologies

from iclab.core import devices

# The plugin starts with JAX's first computation, and reads these then.
NVCC = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc")
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
# On a card the autotuner tries Triton's tilings of a product beside cuBLAS, and drops those that
# fail. It can't run here, and the default tiling fails for some shapes, so products go to cuBLAS.
os.environ["XLA_FLAGS"] = (
    f"--xla_gpu_cuda_data_dir={NVCC} --xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
)
jax.config.update("jax_platforms", "cpu")

# From NVIDIA's table of compute capabilities. Memory is in KiB, and both are for a multiprocessor.
CARDS = {
    "T4": {"major": 7, "minor": 5, "multiprocessors": 40, "shared": 64, "threads": 1024},
    "A100": {"major": 8, "minor": 0, "multiprocessors": 108, "shared": 163, "threads": 2048},
}


def target_config(name, major, minor, multiprocessors, shared, threads):
    limits = {
        "core_count": multiprocessors,
        "fpus_per_core": 64,
        "clock_rate_ghz": 1.4,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": threads,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "registers_per_block_limit": 2**16,
        "registers_per_core_limit": 2**16,
        "shared_memory_per_block": 48 * 1024,
        "shared_memory_per_block_optin": shared * 1024,
        "shared_memory_per_core": shared * 1024,
        "l2_cache_size": 4 * 2**20,
        "device_memory_size": 15 * 2**30,
        "memory_bandwidth": 300 * 10**9,
    }
    fields = " ".join(f"{field}: {value}" for field, value in limits.items())
    capability = f"cuda_compute_capability {{ major: {major} minor: {minor} }}"
    return (
        f'platform_name: "CUDA" device_description_str: "{name}" '
        f"gpu_device_info {{ {capability} {fields} }} dnn_version_info {{ major: 9 minor: 10 }}"
    )


class Card:
    def __init__(self, name):
        config = target_config(name, **CARDS[name])
        topology = topologies.get_topology_desc(
            name, "cuda", target_config=config, topology="1x1x1"
        )
        self.name, self.device = name, topology.devices[0]
        self._compiled = set()

    def lower(self, function, *arguments):
        arrays, rest = eqx.partition(arguments, eqx.is_array)
        there = jax.sharding.SingleDeviceSharding(self.device)
        shapes = jax.tree.map(
            lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=there), arrays
        )

        def of_arrays(arrays):
            return eqx.filter(function(*eqx.combine(arrays, rest)), eqx.is_array)

        # The library chooses its paths by the card, so no earlier trace may be reused.
        jax.clear_caches()
        with mock.patch.object(devices, "available", return_value=[self.device]):
            return jax.jit(of_arrays).lower(shapes)

    def compile(self, function, *arguments):
        """Compile a call, unless it gives a program that has been compiled, and return its text."""
        lowered = self.lower(function, *arguments)
        text = lowered.as_text()
        if text not in self._compiled:
            lowered.compile()
            self._compiled.add(text)
        return text


@pytest.fixture(scope="session")
def cards():
    return {name: Card(name) for name in CARDS}


@pytest.fixture(params=CARDS)
def card(request, cards):
    return cards[request.param]
