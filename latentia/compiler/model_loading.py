"""From what the user calls a model (a built-in's name, `file.py:function` or a function) to the model itself."""

import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from latentia.compiler.model_registry import BUILT_INS, EXAMPLE_OPTIONS, Model, find_built_in
from latentia.errors import InputError


class NamedModel(NamedTuple):
    name: str
    model: Model
    kwargs: Mapping[str, Any]


def resolve_model(model: Model) -> Model:
    """Return the function that `file.py:function` names. A built-in's name or a function is returned unchanged."""
    if not isinstance(model, str) or model in BUILT_INS:
        return model
    path, _, function_name = model.rpartition(":")
    if not path.endswith(".py"):
        raise InputError(f"unknown model {model!r}: name one of {', '.join(BUILT_INS)}, or file.py:function")
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    sys.path.insert(0, str(Path(path).resolve().parent))  # as `python file.py` does, so that sibling modules import
    try:
        namespace = runpy.run_path(path, run_name=Path(path).stem)
    except Exception as error:
        raise InputError(f"{path} failed to run: {type(error).__name__}: {error}") from error
    if not callable(namespace.get(function_name)):
        raise InputError(f"{path} has no function {function_name!r}")
    return namespace[function_name]


def unpack_model_factory(factory: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Call `factory`, which must take no arguments, and return its result `(model, args)`."""
    try:
        inspect.signature(factory).bind()
    except TypeError:
        raise InputError(f"{factory.__name__} needs a TABLE for its arguments") from None
    match factory():
        case (program, (*args,)) if callable(program):
            return program, tuple(args)
    raise InputError(f"{factory.__name__} takes no arguments, so it must return (model, args)")


def fill_example_arguments(model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> NamedModel:
    """Resolve `model`. If it is a built-in that was given no data, replace `kwargs` by its example."""
    model = resolve_model(model)
    built_in = find_built_in(model)
    if built_in is None:
        return NamedModel(getattr(model, "__name__", type(model).__name__), model, kwargs)
    has_data = bool(args or kwargs.keys() - EXAMPLE_OPTIONS)
    return NamedModel(built_in.name, built_in.name, kwargs if has_data else built_in.build_example(**kwargs))
