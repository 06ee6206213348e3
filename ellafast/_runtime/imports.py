"""The lock for imports that wait until a model's method needs them.

A child forked in the middle of another thread's import would wait for that module for ever. So such an import stands
under `with IMPORTING:`, and a fork waits for it.
"""

# These take locks at a fork that an import may need. Hooks run from last to first, so theirs must be registered first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading

IMPORTING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=IMPORTING.acquire, after_in_parent=IMPORTING.release, after_in_child=IMPORTING.release)
