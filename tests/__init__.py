import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for the tests that run it themselves
