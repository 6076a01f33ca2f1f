"""The tables of 64-bit words through which Python and compiled code talk. Each name is a word's position."""

# A kernel's frame. Addresses travel in it, so that object code holds none and can be cached.
SCRATCH, CONSTANTS, POOL, NONE, ON_FAILURE, START_WORKERS, THREAD_STATE, FLOAT_MODE, FUEL, EXTERNALS = range(
    10
)

# A pool is a row of desks, one for each thread. What changes at each task has cache lines to itself.
TASK, TASK_FRAME = range(2)
ASLEEP, STOP, LOCK = range(16, 19)
DESK_WORDS = 32
HAS_STARTED, DEBT, REST = range(3)  # On the caller's own desk, which is the first.

INTERRUPTED = -1  # The status of a run that a signal's handler ended.
