"""Off-screen rendering of MuJoCo models. It requires no display, and no GL backend before the first frame."""

import os
import subprocess
import sys
from copy import copy
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import mujoco

from dac.errors import UsageError

NO_GL_MESSAGE = "no GL library can render here: install OSMesa (apt install libosmesa6), or EGL on a GPU node (libegl1)"
MAX_SCENE_GEOMS = 2000
SHADOW_TEXELS_PER_PIXEL = 6  # without a GPU, a finer shadow map would take most of a small frame's time
_backends = ["egl", "osmesa"]
_GL_PROBE = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"


def disable_gl_imports() -> None:
    """Make importing MuJoCo and dm_control load no GL library. The user's MUJOCO_GL is still tried first."""
    _backends.insert(0, os.environ.get("MUJOCO_GL", "disable"))
    os.environ["MUJOCO_GL"] = "disable"


@cache
def select_gl_backend() -> str:
    """Set MUJOCO_GL to a backend that works, and return it. Importing one is irreversible, so a subprocess tries it."""
    for backend in dict.fromkeys([os.environ.get("MUJOCO_GL", "disable"), *_backends]):
        command, environment = [sys.executable, "-Pc", _GL_PROBE], os.environ | {"MUJOCO_GL": backend}
        if backend != "disable" and not subprocess.run(command, env=environment, capture_output=True).returncode:
            os.environ["MUJOCO_GL"] = backend
            return backend
    raise UsageError(NO_GL_MESSAGE)


@cache
def _get_gl_context() -> Any:
    return import_module(f"mujoco.{select_gl_backend()}").GLContext(8, 8)  # frames go to each renderer's own buffer


class Renderer:
    """Renders models that have the assets of `model`, from the camera with the index `camera`, at [height, width]."""

    def __init__(self, model: mujoco.MjModel, camera: int, height: int, width: int) -> None:
        _get_gl_context().make_current()
        model = copy(model)
        model.vis.global_.offheight, model.vis.global_.offwidth = height, width
        model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, SHADOW_TEXELS_PER_PIXEL * width)
        self._context, self._option = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50), mujoco.MjvOption()
        self._option.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._scene, self._camera = mujoco.MjvScene(model, MAX_SCENE_GEOMS), mujoco.MjvCamera()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
        self._viewport = mujoco.MjrRect(0, 0, width, height)

    def render_frame(self, model: mujoco.MjModel, data: mujoco.MjData) -> NDArray[np.uint8]:
        _get_gl_context().make_current()
        context, viewport = self._context, self._viewport
        for index in range(model.nhfield):  # a reset may have generated new terrain
            mujoco.mjr_uploadHField(model, context, index)
        mujoco.mjv_updateScene(model, data, self._option, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        mujoco.mjr_render(viewport, self._scene, context)
        frame = np.empty((viewport.height, viewport.width, 3), np.uint8)
        mujoco.mjr_readPixels(frame, None, viewport, context)
        return frame[::-1].copy()
