"""A clip of one episode, with the active option on each frame and as a timeline. It requires no display."""

import io
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont
lazy import imageio.v2 as imageio

from dac.envs.make import make_env
from dac.envs.mujoco.rendering import select_gl_backend
from dac.envs.spaces import Spaces
from dac.envs.task import Task
from dac.envs.wrappers import ActionRepeat, StepResult
from dac.errors import UsageError, get_first_line
from dac.inference.policy import Policy
from dac.seeding import derive_seed
from dac.style import get_color

MAX_FPS, TIMELINE_HEIGHT = 25, 16


class Clip(NamedTuple):
    frames: list[Image.Image]
    fps: float
    episode_return: float

    def encode_frames(self, suffix: str) -> bytes:
        """Return the content of an .mp4 or a .gif file."""
        if suffix == ".mp4":
            arrays: Any = list(map(np.asarray, self.frames))
            return imageio.mimwrite("<bytes>", arrays, "mp4", fps=self.fps, macro_block_size=2)
        first, *others = self.frames
        first.save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=others, duration=1000 / self.fps, loop=0)
        return buffer.getvalue()


class _FrameRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders before simulator steps, at most MAX_FPS times for each simulated second, and truncates at `max_steps`."""

    def __init__(self, env: gymnasium.Env[Any, Any], name: str, max_steps: int) -> None:
        super().__init__(env)
        if hasattr(env.unwrapped, "mujoco_renderer"):  # Gymnasium's, which reads MUJOCO_GL at its first frame
            select_gl_backend()
        fps = env.metadata.get("render_fps") or MAX_FPS
        self._name, self._max_steps, self._stride = name, max_steps, int(np.ceil(fps / MAX_FPS))
        self.fps, self.step_count = fps / self._stride, 0
        self.frames: dict[int, NDArray[np.uint8]] = {}

    def step(self, action: Any) -> StepResult:
        if self.step_count % self._stride == 0:
            self.frames[self.step_count] = self._render_frame()
        self.step_count += 1
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated or self.step_count >= self._max_steps, info

    def _render_frame(self) -> NDArray[np.uint8]:
        try:
            frame: Any = self.env.render()
        except (gymnasium.error.Error, NotImplementedError) as error:
            raise UsageError(f"{self._name} cannot render: {get_first_line(error)}") from None
        if np.ndim(frame) != 3:
            raise UsageError(f"{self._name} cannot render an RGB array: it requires the render_mode rgb_array")
        return np.array(frame)


def record_clip(policy: Policy, task: Task, max_steps: int, seed: int, deterministic: bool) -> Clip:
    """Return one episode of at most `max_steps` simulator steps, in real time."""
    env_kwargs = dict(task.env_kwargs)
    if env_kwargs.get("render_mode") in (None, "human"):
        env_kwargs["render_mode"] = "rgb_array"
    options: list[int] = []
    with closing(make_env(task.env, env_kwargs, task.seed, wrappers=task.wrappers)) as simulator:
        recorder = _FrameRecorder(simulator, task.name, max_steps)
        env: gymnasium.Env[Any, Any] = ActionRepeat(recorder, task.action_repeat)
        env = env if task.frame_stack == 1 else FrameStackObservation(env, task.frame_stack)
        policy.check_spaces(Spaces(env.observation_space, env.action_space), task.name)
        policy.seed(derive_seed(seed, "video noise"))
        observation, _ = env.reset(seed=derive_seed(seed, "video episode"))
        episode_return, state, terminated, truncated = 0.0, None, False, False
        while not (terminated or truncated):
            action, state = policy.predict(observation, state, deterministic=deterministic)
            observation, reward, terminated, truncated, _ = env.step(action)
            options += [int(state[0][0])] * (recorder.step_count - len(options))
            episode_return += float(reward)
    timeline = _draw_timeline(options, recorder.frames[0].shape[1])
    frames = [_annotate_frame(frame, timeline, options, step) for step, frame in recorder.frames.items()]
    return Clip(frames, recorder.fps, episode_return)


def _draw_timeline(options: list[int], width: int) -> Image.Image:
    strip = Image.new("RGB", (len(options), 1))
    strip.putdata([ImageColor.getrgb(get_color(option)) for option in options])
    return strip.resize((width, TIMELINE_HEIGHT), Image.Resampling.NEAREST)


def _annotate_frame(frame: NDArray[np.uint8], timeline: Image.Image, options: list[int], step: int) -> Image.Image:
    height, width = frame.shape[:2]
    image = Image.new(
        "RGB", (width + width % 2, height + height % 2 + TIMELINE_HEIGHT)
    )  # H.264 requires even dimensions
    image.paste(Image.fromarray(frame))
    image.paste(timeline, (0, height))
    draw, font, label = ImageDraw.Draw(image), ImageFont.load_default(15), f"option {options[step]}"
    draw.rounded_rectangle((6, 6, 18 + draw.textlength(label, font), 28), 4, get_color(options[step]))
    draw.text((12, 17), label, "white", font, anchor="lm")
    cursor_x = width * (step + 0.5) / len(options)
    draw.line((cursor_x, height - 4, cursor_x, image.height), "white", 2)
    return image
