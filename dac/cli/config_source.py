"""The Hydra config source of `--config-dir`, which reads files as editors save them."""

import re
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dac.cli.listing import REGISTERED_GROUPS
from dac.cli.yaml_parser import MAX_CHARACTERS, parse_yaml
from dac.config.run import GROUP_CLASSES
from dac.errors import UsageError, get_first_line

# Any comments, blank lines and document markers may precede the package directive.
_PREAMBLE = re.compile(r"(?:[ \t]*(?:---[ \t]*)?(?:#.*)?\n)*")
_PACKAGE_DIRECTIVE = re.compile(r"#[ \t]*@package[ \t]+(\S+)")


class UserConfigSource(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "dac-file"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_CHARACTERS + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        if not isinstance(values := parse_yaml(text, path) or {}, dict):
            raise UsageError(f"{path} must contain `key: value` lines")
        directive = _PACKAGE_DIRECTIVE.search(_PREAMBLE.match(f"{text}\n")[0])  # type: ignore[index]
        if directive is None and config_path.startswith("experiment/"):
            raise UsageError(f"{path} must start with the line '# @package _global_'")
        if directive or "/" not in config_path:
            for key in *GROUP_CLASSES, "env_kwargs":
                if key in values and values[key] is None:  # all of its lines are commented out
                    del values[key]
            for key in REGISTERED_GROUPS:
                if isinstance(values.get(key), str):  # so that it merges with overrides such as agent.epsilon
                    values[key] = {"name": values[key]}
        try:
            config = OmegaConf.create(values)
        except OmegaConfBaseException as error:
            raise UsageError(f"{path}: {get_first_line(error)}") from None
        header = {"package": directive[1] if directive else None}
        return ConfigResult(config=config, path=f"{self.scheme()}://{self.path}", provider=self.provider, header=header)


def register_config_source() -> None:
    SourcesRegistry.instance().register(UserConfigSource)
