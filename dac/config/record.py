"""The stored description of a run, and the identity by which runs are compared."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from dac.config.agents import AgentSettings
from dac.config.levels import complete_levels
from dac.config.migration import SCHEMA_VERSION, migrate_settings
from dac.config.tasks import TaskSettings, parse_tasks
from dac.errors import UsageError
from dac.serialization import flatten_keys, remove_fingerprints

# These keys determine how a run executes, and not its result.
EXECUTION_KEYS = ("out", "device", "threads", "compile", "log", "eval", "checkpoint")
_ABSENT = "not set"


@dataclass(frozen=True)
class Provenance:
    """What determines a run besides its settings' values.

    Attributes:
        stated_keys: The dotted keys that the user stated. The others had their defaults.
        files: For each key that names a file which the run reads, its absolute "path" and its "digest". For
            `init_from`, "method" is the same for source runs that differ only in their seeds.
        extensions: For each time that `steps` was raised, the step count reached and the previous `steps`.
        per_copy_goals: Whether each parallel copy of a classic domain moved its own goal, as in schema 1.
        has_fingerprints: Whether objects in the settings were recorded with fingerprints of their content.
    """

    stated_keys: list[str] = field(default_factory=list)
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    extensions: list[list[int]] = field(default_factory=list)
    per_copy_goals: bool = False
    has_fingerprints: bool = True


@dataclass(frozen=True)
class RunRecord:
    """The content of config.yaml, in the current schema. `settings` has the layout of `Config.to_dict`."""

    settings: dict[str, Any]
    provenance: Provenance

    @classmethod
    def from_dict(cls, stored: Any, source: object) -> Self:
        """Migrate and parse `stored`. `source` names its file in error messages."""
        try:
            settings = migrate_settings(stored)
            del settings["schema_version"]
            record = cls(settings, Provenance(**settings.pop("provenance")))
            record.get_identity()
        except UsageError as error:
            raise UsageError(f"{source}: {error}") from None
        except AttributeError, LookupError, TypeError:
            raise UsageError(f"{source} was not written by dac") from None
        return record

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION} | self.settings | {"provenance": asdict(self.provenance)}

    @property
    def tasks(self) -> list[TaskSettings]:
        return parse_tasks(self.settings["env"], self.settings["steps"])

    @property
    def env_names(self) -> list[str]:
        return [str(task.name) for task in self.tasks]

    def get_defining_settings(self) -> dict[str, Any]:
        """Return the dotted settings that determine the result."""
        agent = AgentSettings.registry.get(self.settings["agent"]["name"], AgentSettings)
        excluded = {*EXECUTION_KEYS, *agent.rejected_keys, *agent.ignored_keys}
        env = self.settings["env"]
        flat = flatten_keys(self.settings | {"env": env if isinstance(env, list) else [env]})
        return {key: value for key, value in flat.items() if not {key, key.partition(".")[0]} & excluded}

    def get_identity(self) -> dict[str, Any]:
        """Return the defining settings, with each file's digest in place of its path, and the run's history."""
        digests = {key: f"#{file['digest'][:16]}" for key, file in self.provenance.files.items()}
        history = {"extensions": self.provenance.extensions, "per_copy_goals": self.provenance.per_copy_goals}
        return self.get_defining_settings() | digests | {key: value for key, value in history.items() if value}

    def get_method_identity(self) -> dict[str, Any]:
        """Return the part of the identity that independent repetitions of one experiment share."""
        identity = {key: value for key, value in self.get_identity().items() if key not in ("seed", "runs")}
        source = self.provenance.files.get("init_from")
        return identity | ({"init_from": source["method"]} if source else {})

    def get_method_label(self) -> str:
        return f"{'+'.join(self.env_names)}#{compute_digest(self.get_method_identity())}"

    def find_differences(self, requested: RunRecord) -> tuple[dict[str, str], dict[str, Any]]:
        """Compare this stored run with a `requested` one.

        Returns:
            The conflicting keys, each with a description; and the stored values of the keys that differ only because
            their defaults have changed.
        """
        stored, new = (complete_levels(record.get_defining_settings()) for record in (self, requested))
        stated = {*self.provenance.stated_keys, *requested.provenance.stated_keys, "env", "seed"}
        if not self.provenance.has_fingerprints:
            stored, new = _remove_types(stored), _remove_types(new)
            stated |= set(_remove_types(dict.fromkeys(stated)))
        conflicts, former_defaults = {}, {}
        stored_files, new_files = self.provenance.files, requested.provenance.files
        for key in stored | new | new_files:
            if key in stored_files and key in new_files:
                if stored_files[key]["digest"] != new_files[key]["digest"]:
                    conflicts[key] = f"the content of {new_files[key]['path']} differs from what the run read"
            elif repr(stored.get(key, _ABSENT)) != repr(new.get(key, _ABSENT)):
                if key in stated or key.endswith(".name"):
                    conflicts[key] = f"stored {stored.get(key, _ABSENT)}, requested {new.get(key, _ABSENT)}"
                elif key in stored and key in new:
                    former_defaults[key] = stored[key]
        return conflicts, former_defaults


def compute_digest(values: dict[str, Any]) -> str:
    """Return 8 hexadecimal digits that identify dotted settings."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def _remove_types(flat: dict[str, Any]) -> dict[str, Any]:
    """Remove what schema 1 did not record comparably: objects' fingerprints, and the types of dictionary keys."""
    return {
        key.replace("<", "").replace(">", ""): json.loads(remove_fingerprints(json.dumps(value)))
        for key, value in flat.items()
    }
