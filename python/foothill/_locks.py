"""Locks that a forked child never finds taken by a thread that it lacks."""

import os
import threading
from contextlib import AbstractContextManager


def fork_safe_lock() -> AbstractContextManager[object]:
    """A fork takes the newest first, so a lock must be made after those that it is held around."""
    lock = threading.Lock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
