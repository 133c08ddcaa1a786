"""Spaces out the garbage collector's full passes while hundreds of runs are live.

A run leaves no cycles, but its requests outlive the young generations. Python then walks every
live run many times in each one's life, which is half the CPU at 2,000 runs. So the threshold of the
oldest generation is raised in proportion, for about one full pass in a run's life, and is lowered
again as the runs end. The young generations are left as they are.
"""

import gc
import threading

_RUNS, _RAISED_BY = 128, 16
_lock = threading.RLock()  # an abandoned run may end inside a collection
_live = _raised = 0


def count_runs(change: int) -> None:
    """Note that a run has begun (1) or ended (-1)."""
    global _live, _raised
    _live += change
    if _live // _RUNS * _RAISED_BY != _raised:
        with _lock:
            step = _live // _RUNS * _RAISED_BY - _raised
            _raised += step
            young, middle, oldest = gc.get_threshold()
            gc.set_threshold(young, middle, max(oldest + step, 0))
