"""Helpers for the engines that run on torch, which is an optional dependency."""

import importlib
import sys
from contextlib import suppress
from typing import Any

from speechgate.core.device_locks import all_gpus
from speechgate.core.errors import StartupError
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.extras import install_advice

PRECISIONS = ("float32", "bfloat16", "float16")


def import_extra(module: str, extra: str, because: str = "") -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise StartupError(
            f"{because or 'it'} needs the extra '{extra}' ({reason}); {install_advice(extra)}"
        ) from error


def torch_precision(requested: str | None, default: str) -> str:
    if requested and requested not in PRECISIONS:
        raise StartupError(
            f"on torch its precision is one of {', '.join(PRECISIONS)}, not {requested}"
        )
    return requested or default


def any_shape_attention() -> Any:
    """A context in which attention does not use cuDNN, which compiles a plan for each new shape."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def empty_gpu_cache() -> None:
    """Return the GPU memory that torch keeps for reuse, so that other runtimes can have it."""
    if torch := sys.modules.get("torch"):
        with all_gpus(), suppress(AttributeError):  # another thread may still be importing torch
            torch.cuda.empty_cache()


def torch_device(device: Device) -> Device:
    """`device`, or the CPU if torch cannot use CUDA. On a CPU, this sets torch's thread count."""
    import torch

    if device.gpu and not torch.cuda.is_available():
        device = device.without_gpu(
            f"torch {torch.__version__} cannot use CUDA; install a build that suits the driver"
        )
    if not device.gpu:
        torch.set_num_threads(device.threads)
    return device
