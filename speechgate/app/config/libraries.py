"""Sets defaults for the environment variables that libraries read when they are imported."""

import os


def configure() -> None:
    """Set the defaults. Call this before NumPy or ONNX Runtime is imported."""
    # The scheduler hands out the cores, so libraries must not start thread pools of their own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # ONNX Runtime would otherwise send telemetry and leave a session file in the temporary folder.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # torch would otherwise compile some CUDA kernels with Triton, which needs a C compiler.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
