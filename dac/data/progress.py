"""What a trainer reports to the code that stores its results."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

type EpisodeRow = Sequence[Any]  # the values of a trainer's `columns`
type EpisodeTable = dict[str, NDArray[Any]]  # [episodes] for each column except "env"

NEURAL_COLUMNS = ("step", "task", "env", "return", "length")
SUCCESS_COLUMN, INFO_PREFIX = "success", "info/"  # the columns that only some runs have
LINEAR_COLUMNS = (*NEURAL_COLUMNS, "run", "episode")


class Update(NamedTuple):
    """The results of one call to `Trainer.advance`."""

    episodes: Sequence[EpisodeRow]
    logs: Sequence[tuple[int, dict[str, float]]]  # TensorBoard's step, and scalars
    images: Sequence[tuple[str, bytes]] = ()  # TensorBoard's tag, and a PNG or GIF file


class Trainer(Protocol):
    """Its state can be saved between any two calls to `advance`."""

    columns: tuple[str, ...]  # of episodes.csv; `advance` may append one
    task_names: list[str]
    unit: str  # of `position` and `total`
    total: int

    @property
    def steps(self) -> int: ...

    @property
    def position(self) -> int: ...

    @property
    def evaluations(self) -> Sequence[EpisodeRow]:
        """The rows of evaluations.csv: NEURAL_COLUMNS and SUCCESS_COLUMN."""

    def advance(self) -> Update: ...

    def select_final(self, episodes: EpisodeTable) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the masks of the episodes that started, and that ended, in the last tenth of their task."""

    def select_unsaved(self, episodes: EpisodeTable) -> NDArray[Any]:
        """Return the mask of the episodes that can have been logged after the current state."""

    def get_summary(self) -> dict[str, Any]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def close(self) -> None: ...
