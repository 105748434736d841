"""Converts Hydra overrides to a validated `Config`."""

import logging
import re
from itertools import accumulate
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from dac.cli.config_source import UserConfigSource, register_config_source
from dac.cli.listing import GROUP_TITLES, REGISTERED_GROUPS, get_choices
from dac.cli.yaml_parser import MAX_DEPTH
from dac.config.agents import AgentSettings
from dac.config.migration import is_stored_config, migrate_settings
from dac.config.presets import PRESETS
from dac.config.run import Config
from dac.envs.names import check_env_name
from dac.errors import UsageError, get_first_line, make_unknown_name_error
from dac.serialization import merge_settings
from dac.settings import to_group

log = logging.getLogger("dac")
PATH_KEYS = ("out", "init_from", "env_kwargs.layout")
NO_INTRINSIC = {"name": "none"}


def quote_literal(text: str) -> str:
    """Return an override's value that Hydra reads as `text`, without interpolating `${...}`."""
    escaped = re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", text)
    return QuotedString(escaped, Quote.single).with_quotes()


class Composer:
    def __init__(self, config_directory: str | None = None, config_name: str = "config") -> None:
        setbase("1.3")
        GlobalHydra.instance().clear()
        for group in REGISTERED_GROUPS:
            for name in get_choices(group):
                ConfigStore.instance().store(name, {"name": name}, group, provider="dac")
        search_path = create_config_search_path("pkg://dac.conf")
        if config_directory is not None:
            directory = Path(config_directory).expanduser()
            if not directory.is_dir():
                raise UsageError(f"--config-dir {directory} is not a directory")
            if config_name == "config" and (directory / "config.yaml").exists():
                log.warning("%s is not read: rename it, and pass --config-name", directory / "config.yaml")
            register_config_source()
            url = f"{UserConfigSource.scheme()}://{directory.absolute()}"
            search_path.prepend("command-line", url, SearchPathQuery("schema"))
        self.hydra, self.config_name = Hydra.create_main_hydra2("dac", search_path), config_name
        self._loader = self.hydra.config_loader

    def parse_overrides(self, arguments: list[str], is_sweep: bool) -> list[Override]:
        parser, overrides = OverridesParser.create(self._loader), []
        for argument in arguments:
            depths = accumulate((character in "[{(") - (character in "]})") for character in argument)
            if max(depths, default=0) + argument.partition("=")[0].count(".") > MAX_DEPTH:
                raise UsageError(f"{argument[:40]}... is nested more than {MAX_DEPTH} deep")
            try:
                overrides += parser.parse_overrides([self._rewrite_override(argument, is_sweep)])
            except HydraException:
                raise UsageError(f"cannot parse {argument!r}: write KEY=VALUE, and quote an unusual value") from None
        return overrides

    def _rewrite_override(self, argument: str, is_sweep: bool) -> str:
        """Allow any key, since the settings classes validate keys, and quote paths, so that they are literal."""
        prefixed_key, separator, value = argument.partition("=")
        key = prefixed_key.lstrip("+")
        if not separator or key.startswith(("~", "hydra.", "hydra/")):
            return argument
        if self._loader.get_group_options(key.partition("@")[0]):
            return f"{key}={value}" if key in GROUP_TITLES else argument
        if key in PATH_KEYS and value not in ("", "null") and value[0] not in "'\"":
            value = ",".join(map(quote_literal, value.split(",") if is_sweep and key != "out" else [value]))
        return f"++{key}={value}"

    def compose(self, overrides: list[str]) -> DictConfig:
        """Return Hydra's configuration, without the keys that `overrides` sweep."""
        try:
            return self.hydra.compose_config(
                self.config_name, overrides, RunMode.MULTIRUN, with_log_configuration=False
            )
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            raise make_unknown_name_error(group or "configuration", name, error.options or ()) from None
        except UsageError:
            raise
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
            raise UsageError(re.sub(r" Did you mean.*", "", get_first_line(error))) from None

    def build_config(self, overrides: list[str]) -> Config:
        composed = self.compose(overrides)
        try:
            masked = OmegaConf.masked_copy(composed, [key for key in composed if key != "hydra"])  # type: ignore[misc]
            settings: Any = OmegaConf.to_container(masked, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise UsageError(get_first_line(error)) from None
        if is_stored_config(settings):
            settings = merge_settings(migrate_settings(settings), settings)  # an override may have set a new key
            if "fourier_order" in settings["agent"]:  # a linear agent rejects the `algo` defaults of other versions
                settings.pop("algo")
            settings = {key: value for key, value in settings.items() if key not in ("schema_version", "provenance")}
        agent_values = settings.get("agent")
        agent_name = to_group(agent_values).get("name") if isinstance(agent_values, dict | str) else None
        agent = AgentSettings.registry.get(str(agent_name))
        is_intrinsic_stated = any(re.match(r"\+*intrinsic[.=]", override) for override in overrides)
        if agent and not agent.supports_intrinsic and not is_intrinsic_stated:  # noqa: SIM102
            if settings.pop("intrinsic", NO_INTRINSIC) != NO_INTRINSIC:
                log.info("agent=%s supports no intrinsic reward: omitting the preset's", agent.name)
        preset = str(settings.pop("preset", "default"))
        if preset not in PRESETS:
            raise make_unknown_name_error("preset", preset, PRESETS)
        config = PRESETS[preset](**{str(key): value for key, value in settings.items()})
        for name in config.env_names:
            check_env_name(name)
        return config
