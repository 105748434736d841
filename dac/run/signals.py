"""Records the signals that request a stop, so that the run can save at a consistent state."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TIMEOUT_SIGNAL = signal.SIGUSR2  # submitit has SLURM send it before a timeout or a pre-emption
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, TIMEOUT_SIGNAL)


@contextmanager
def record_signals(on_signal: Callable[[int], None] = lambda _: None) -> Iterator[list[int]]:
    """Yield the list of the signals received so far, which stays empty outside the main thread.

    A second SIGINT raises KeyboardInterrupt.
    """
    received: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        on_signal(number)

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
