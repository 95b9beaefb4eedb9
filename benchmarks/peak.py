"""Run a command, then print its peak memory in gigabytes. A child starts at its parent's size, so this stays small."""

import resource
import subprocess
import sys

code = subprocess.run(sys.argv[1:], check=False).returncode
print(
    f"peak={resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e9}"
)
sys.exit(code)
