"""Run a command, and print its wall seconds and the GB of its largest process.

A child's peak memory starts at its parent's size, so this small process stands between the two.
"""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)
sys.exit(status)
