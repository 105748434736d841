"""Shares a few threads among more jobs, each a sequence of steps that must run in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import torch


class Interleaver:
    """Schedules jobs round-robin, one step at a time, so that three jobs keep two cores busy until the end."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        # MKL's thread limit is thread-local, and with more threads it would round differently.
        self._pool = ThreadPoolExecutor(thread_count, initializer=lambda: torch.set_num_threads(1))

    def run_jobs(self, jobs: Iterable[Iterator[None]], serial: bool = False) -> None:
        """Exhaust every iterator in `jobs`; if `serial`, in the calling thread only."""
        queue, serial = deque(jobs), serial or self._thread_count == 1

        def process_queue() -> None:
            while True:
                try:
                    job = queue.popleft()
                except IndexError:
                    return
                for _ in job:
                    if queue and not serial:
                        queue.append(job)
                        break

        worker_count = 0 if serial else min(self._thread_count, len(queue)) - 1
        futures = [self._pool.submit(process_queue) for _ in range(worker_count)]
        try:
            process_queue()
        finally:
            wait(futures)
        for future in futures:
            future.result()

    def close(self) -> None:
        self._pool.shutdown()
