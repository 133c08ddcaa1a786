"""The log, the loop and the scheduler: deterministic, and free of I/O."""
