"""The base classes of settings groups: dataclasses that validate their fields."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Annotated, Any, ClassVar, Self, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from dac.errors import UsageError, make_unknown_name_error
from dac.serialization import import_plugin, to_builtin_types


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number, not a boolean")
    return value


NOT_BOOL = BeforeValidator(_reject_bool)  # YAML reads `yes` as True, which pydantic would convert to 1
PositiveInt = Annotated[int, Field(ge=1, lt=2**63), NOT_BOOL]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**63), NOT_BOOL]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False), NOT_BOOL]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False), NOT_BOOL]
Fraction = Annotated[float, Field(ge=0, le=1), NOT_BOOL]


@dataclass(kw_only=True)
class Settings:
    """A group of settings. Each field's annotation states its type and range, and is enforced."""

    key: ClassVar[str] = ""  # the group's key in the configuration

    def __new__(cls, **values: Any) -> Self:
        settings = super().__new__(cls)
        # dataclasses.replace passes every field, so such a call does not show which values the user stated.
        is_replacement = len(values) == len(fields(cls))
        vars(settings).update(_assigned=frozenset(() if is_replacement else values), _is_replacement=is_replacement)
        return settings

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            self.mark_stated(vars(self)["_assigned"] | {name})
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        for name, adapter in _get_adapters(type(self)).items():  # type: ignore[arg-type]
            vars(self)[name] = validate_value(self.get_path(name), getattr(self, name), adapter)

    def get_stated_fields(self) -> frozenset[str]:
        """Return the fields that the user passed, assigned or modified. The others follow their defaults."""
        defaults = self.get_defaults()
        return vars(self)["_assigned"] | {name for name in defaults if not self._has_default(name, defaults[name])}

    def set_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Replace the class's defaults for this instance. The values of the fields do not change."""
        vars(self)["_defaults"] = vars(self).get("_defaults", {}) | dict(defaults)

    def has_instance_default(self, name: str) -> bool:
        return name in vars(self).get("_defaults", {})

    def fill_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Give the fields that are None their value in `defaults`, without marking them as stated."""
        self.set_defaults(defaults)
        vars(self).update({name: value for name, value in defaults.items() if getattr(self, name) is None})

    def mark_stated(self, names: frozenset[str]) -> None:
        vars(self)["_assigned"] = names

    def _has_default(self, name: str, default: Any) -> bool:
        return to_builtin_types(vars(self).get(name, default)) == to_builtin_types(default)

    def get_defaults(self) -> dict[str, Any]:
        """Return the default of each field that is not itself a group."""
        class_defaults = {
            field.name: field.default if field.default_factory is MISSING else field.default_factory()
            for field in fields(self)
            if not field.metadata.get("group")
        }
        return class_defaults | vars(self).get("_defaults", {})

    @classmethod
    def get_path(cls, name: str) -> str:
        return f"{cls.key}.{name}" if cls.key else name

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build the group from built-in types. Raises UsageError for an unknown key or an invalid value."""
        if not isinstance(values, Mapping):
            raise UsageError(f"{cls.key} is a group of settings: set {cls.key}.KEY=VALUE")
        field_names = [field.name for field in fields(cls)]
        for name in values:
            if name not in field_names:
                error = make_unknown_name_error("key", name, field_names, prefix=cls.get_path(""))
                raise UsageError(f"with {cls.key}={cls.get_name()}, {error}") if issubclass(cls, Choice) else error
        settings = cls(**values)
        settings.mark_stated(frozenset(values))
        return settings

    def to_dict(self) -> dict[str, Any]:
        """Return every setting as built-in types."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {k: v.to_dict() if isinstance(v, Settings) else to_builtin_types(v) for k, v in values.items()}


@dataclass(kw_only=True)
class Choice(Settings):
    """A group whose class is selected by its `name` key.

    `class PPO(Algorithm, name="ppo")` registers a built-in choice in its base class's `registry`, from which the
    command line lists it. A class without `name` is selected as "module:Class".
    """

    registry: ClassVar[dict[str, Any]]
    name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            cls.name, cls.registry[name] = name, cls

    @classmethod
    def get_name(cls) -> str:
        return vars(cls).get("name") or to_builtin_types(cls)

    @classmethod
    def select(cls, values: str | Mapping[str, Any]) -> Self:
        """Build the subclass that `values["name"]` selects, by default the first registered one."""
        values = to_group(values)
        return cls.find_subclass(values.pop("name", next(iter(cls.registry))), cls.key).from_dict(values)

    @classmethod
    def find_subclass(cls, name: Any, key: str) -> type[Self]:
        if isinstance(name, type) or ":" in str(name):
            subclass = import_plugin(name)
        elif (subclass := cls.registry.get(str(name))) is None:
            raise make_unknown_name_error(key, name, cls.registry)
        if not (isinstance(subclass, type) and issubclass(subclass, cls)):
            raise UsageError(f"{key} '{name}' is not a subclass of {cls.__name__}")
        return subclass

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.get_name()} | super().to_dict()


def to_group(values: str | Mapping[str, Any]) -> dict[str, Any]:
    return {"name": values} if isinstance(values, str) else dict(values)


def validate_value(path: str, value: Any, adapter: TypeAdapter[Any]) -> Any:
    """Return `value` converted to the adapter's type, or raise UsageError with the setting's `path`."""
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input", "it", 1).removeprefix("Value error, ")
        raise UsageError(f"{path}={repr(value)[:80]} is not valid: {reason}") from None


@cache
def _get_adapters(cls: Any) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(cls, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True)
    return {
        field.name: TypeAdapter(hints[field.name], config=config)
        for field in fields(cls)
        if not field.metadata.get("group")
    }
