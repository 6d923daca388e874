"""ONNX Runtime sessions that share the cores politely."""

from pathlib import Path
from typing import Any


def session_options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Inputs differ in length, so buffers kept from one would only hold memory.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    # Idle workers that spin would take cores from the engine that runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def cpu_session(file: Path, threads: int) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(file, session_options(threads), ["CPUExecutionProvider"])
