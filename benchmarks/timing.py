"""Timing that the benchmarks share."""

import math
import time


def best_times(calls, seconds, burst=5e-4, pause=0.0):
    """Each call's best time in microseconds, over bursts that take turns for about `seconds`.

    `pause` comes before each burst, for the other runtime's worker threads to stop spinning.
    """
    best, rounds, deadline = [math.inf] * len(calls), 0, time.perf_counter() + seconds
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for position, call in enumerate(calls):
            time.sleep(pause)
            call()
            repeats, start = max(1, int(burst / best[position])), time.perf_counter()
            for _ in range(repeats):
                call()
            best[position] = min(best[position], (time.perf_counter() - start) / repeats)
    return [1e6 * value for value in best]
