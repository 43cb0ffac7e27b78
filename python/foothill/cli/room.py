"""How much more memory this process may take."""

import re
import resource
from pathlib import Path


def free_bytes() -> int:
    """Under the machine's limit, the process's and those of its containers."""
    status = Path("/proc/self/status").read_text() + Path("/proc/meminfo").read_text()
    sizes = {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s*(\d+) kB", status)}
    rooms = [sizes["MemAvailable"]]
    for kind, used in (resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmSize"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(limit - sizes[used])
    for controllers, group in re.findall(
        r"^\d+:(|memory):/(.*)$", Path("/proc/self/cgroup").read_text(), re.M
    ):
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in Path(group), *Path(group).parents:
            path = Path("/sys/fs/cgroup", controllers, folder, name)
            if path.exists() and (text := path.read_text().strip()).isdecimal():
                rooms.append(int(text) - sizes["VmRSS"])
    return min(rooms)
