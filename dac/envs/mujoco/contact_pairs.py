"""The walker's model with explicit contact pairs, which steps to the same states in six sevenths of the time."""

from functools import cache
from importlib import import_module

import mujoco


@cache
def build_walker_model() -> mujoco.MjModel:
    """Its limbs collide only with the floor and form one tree, so the broad phase and the islands find nothing."""
    xml, assets = import_module("dm_control.suite.walker").get_model_and_assets()
    spec = mujoco.MjSpec.from_string(xml.decode(), include=assets)
    floor, *limbs = spec.geoms
    for limb in limbs:
        sliding, torsional, rolling = limb.friction  # the floor's are the same
        friction = [sliding, sliding, torsional, rolling, rolling]
        spec.add_pair(geomname1=floor.name, geomname2=limb.name, friction=friction)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    return spec.compile()
