"""One object in PyTorch's thread-local state, which a backward pass carries to the threads that run it."""

import atexit
import ctypes
import os
import sys
import threading
import time
from typing import Any

import torch
from torch._C import _get_obj_in_tls, _is_key_in_tls, _stash_obj_in_tls

KEY = "gk.routing"

USERS: set[int] = set()
"""The system's ids of the threads that have had an object."""


def load() -> Any:
    """This thread's object, or `None`."""
    return (_get_obj_in_tls(KEY) or None) if _is_key_in_tls(KEY) else None


def store(new: object) -> None:
    """Replaces this thread's object with one that no other thread can reach."""
    USERS.add(threading.get_native_id())
    references = sys.getrefcount(new)
    _stash_obj_in_tls(KEY, new)
    if sys.getrefcount(new) == references:  # PyTorch 2.11 will release a reference that it did not take
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(new))


def clear() -> None:
    """Drops this thread's object."""
    if hasattr(torch._C, "_remove_obj_from_tls"):
        torch._C._remove_obj_from_tls(KEY)
    else:
        store([])


@atexit.register
def wait_for_ended_threads() -> None:
    """A thread takes the GIL to release its object after `join` returns. Once Python is shutting down, that aborts."""
    ended = USERS - {thread.native_id for thread in threading.enumerate()}
    for _ in range(1000 if USERS else 0):
        time.sleep(0.001)
        if not any(os.path.exists(f"/proc/self/task/{thread}") for thread in ended):
            break
