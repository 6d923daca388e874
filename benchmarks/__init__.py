import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for the benchmarks that run it themselves
