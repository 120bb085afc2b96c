"""Reading users' YAML files into checked settings, with messages that name the key at fault."""

import difflib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from boardfit_core.errors import InputError

MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 32
MAX_VALUES = 200_000


class Settings(BaseModel):
    """A section of a user's file. An unknown key is an error, since it is usually a misspelt one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=BaseModel)


def anchored(path: str | Path, info: ValidationInfo) -> Path:
    """`path`, taken from the folder of the file being read, or from the working folder if there is none."""
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / Path(path).expanduser()).resolve()


UserPath = Annotated[Path, AfterValidator(anchored)]


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MB, too large for a settings file.", remedy="Check the path.")
        content = path.read_bytes()
        _check_extent(content, path)
        values = yaml.load(content, _Loader)
    except OSError as error:
        raise InputError(f"{path} could not be read.", cause=error.strerror or "", remedy="Check the path.") from error
    except yaml.MarkedYAMLError as error:
        line = f"Line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(
            f"{path} is not valid YAML.",
            cause=f"{line}{error.problem}",
            remedy="Mend that line. Indent with spaces, and put single quotes around text with `: ` or `\\` in it.",
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML.", cause=str(error), remedy="Save it as UTF-8 text.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings.", remedy="Write them as `key: value` lines.")
    return values


def _check_extent(content: bytes, path: Path) -> None:
    """Count nesting and values with aliases expanded, without expanding them."""
    values = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, _Loader):
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = values - start
        if len(opened) > MAX_NESTING or values > MAX_VALUES:
            raise InputError(
                f"{path} is nested over {MAX_NESTING} deep or expands to over {MAX_VALUES:,} values.",
                remedy="Check that it is the settings file you meant.",
            )


def parse(kind: type[S], values: Any, *, origin: str, folder: Path = Path()) -> S:
    """Check `values` as `kind`. `origin` names them in messages, and their paths are relative to `folder`."""
    try:
        return kind.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem, kind) for problem in error.errors())
        raise InputError(f"{origin} cannot be used.", cause="\n".join(problems)) from error


def load(kind: type[S], path: Path) -> S:
    return parse(kind, read_yaml(path), origin=str(path), folder=path.parent)


def _explain(problem: ErrorDetails, kind: type[BaseModel]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"`{key}` is missing: add it."
    if problem["type"] == "extra_forbidden":
        known = _keys_under(kind, problem["loc"][:-1])
        close = difflib.get_close_matches(str(problem["loc"][-1]).lower(), known, n=1)
        hint = f"Did you mean `{close[0]}`?" if close else f"The keys there are: {', '.join(known)}."
        return f"`{key}` is not a setting. {hint}"
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ")
        return f"`{key}`: {message}" if key else message
    if problem["type"] == "model_type":
        return f"`{key}` is a section: write its settings under it as indented `key: value` lines."
    return f"`{key}` is {problem['input']!r:.80}. {problem['msg'].replace('Input should', 'It should')}."


def _keys_under(kind: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        if step in kind.model_fields:
            kind = next(_sections_in(kind.model_fields[str(step)].annotation), kind)
    return list(kind.model_fields)


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)
