"""Compiling for an H100 that is not there. It needs the CUDA build of JAX, and no driver."""

import functools
from typing import Any

import jax
from jax.experimental import topologies

CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
    "cuda_compute_capability": "{major: 9}",
}


@functools.cache
def device() -> Any:
    jax.devices()  # loads the plugins
    card = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100" dnn_version_info: {{major: 9}} '
        f"gpu_device_info: {{{card}}}"
    )
    return topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices[0]
