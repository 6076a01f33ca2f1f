"""The tables of 64-bit words through which Python and compiled code talk. Each name is a word's position."""

# A kernel's frame. Addresses travel in it, so that object code holds none and can be cached.
SCRATCH, CONSTANTS, POOL, THREAD_STATE, NONE, ON_FAILURE, EXTERNALS = range(7)

# A pool of workers. The two counters that threads contend for have cache lines of their own.
UNCLAIMED, JOB, JOB_FRAME = range(3)
UNFINISHED = 16
SLEEPERS, STOP, READ_END, WRITE_END = range(32, 36)
POOL_WORDS = 40

INTERRUPTED = -1  # The status of a run that a signal's handler ended.
