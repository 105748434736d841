"""MuJoCo's process-wide callbacks. One that the user has set is not replaced."""

import ctypes
import logging

import mujoco


def set_callbacks() -> None:
    _redirect_warnings()
    _disable_profiling_timer()


def _redirect_warnings() -> None:
    """Send warnings to `logging` instead of to MUJOCO_LOG.TXT in the working directory."""
    log = logging.getLogger("absl")  # dm_control's logger
    log.addFilter(_should_log)
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(log.warning)


def _should_log(record: logging.LogRecord) -> bool:
    """Filter out the deprecation warning that dm_control's and Gymnasium's cheetah models cause."""
    return "settotalmass" not in record.getMessage()


def _disable_profiling_timer() -> None:
    """The bindings read the clock around every stage of every step, which is half of a cartpole step's time.

    Their setter cannot remove that timer: `mujoco.set_mjcb_time(None)` restores it.
    """
    if mujoco.get_mjcb_time() is None:
        ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._callbacks.__file__), "mjcb_time").value = None
