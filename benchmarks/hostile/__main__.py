"""Oversized and hostile requests, under a cap on memory. Exits with 1 on a fault.

Each must be served or clearly refused, add at most ten times its size to the server's memory beyond
the models' tensors, and leave /health under 100 ms at p99. So must a burst of 32 ordinary requests.
Another key's speech must not wait long, and work must stop with its request. It needs Linux.

python -m benchmarks.hostile [PART OF A CASE'S NAME ...]
"""

import sys

from benchmarks.hostile.measure import run

if __name__ == "__main__":
    sys.exit(0 if run("openai/whisper-base", sys.argv[1:]) else "failed")
