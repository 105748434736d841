"""The exceptions that users see. Each has one short message that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class DacError(Exception):
    """The base class of this package's exceptions. The command line prints its message without a traceback."""


class UsageError(DacError, ValueError):
    """An invalid setting, name or file."""


class EnvError(DacError):
    """An environment violated the Gymnasium API, or its worker process failed."""


class NonFiniteError(DacError, ArithmeticError):
    """A NaN, an infinity or a value that would overflow reached the learner."""


class CompileError(UsageError):
    """A function cannot be compiled on this machine."""


class Interrupted(DacError):
    """A signal stopped the run, after its checkpoint was saved. `signal` is the signal's number."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[str], prefix: str = "") -> UsageError:
    """Return the error for a `name` that is not in `valid_names`, with the closest match, ignoring case."""
    by_lowercase = {valid.lower(): valid for valid in valid_names}
    query = str(name).lower()
    by_initials = [key for key in by_lowercase if "_" in key and query == "".join(word[:1] for word in key.split("_"))]
    matches = by_initials or get_close_matches(query, by_lowercase, n=1, cutoff=0)
    hint = f"; the closest is '{prefix}{by_lowercase[matches[0]]}'" if matches else ""
    return UsageError(f"unknown {kind} '{prefix}{name}'{hint}")


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its class name if the message is empty."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
