"""Whether a function uses nothing of X but the names, types and number of its columns.

Trying a few rows cannot show that: an encoder of frequent values learns nothing from so few. So the
function gets a stand-in for X, which notes any other use, even of the number of rows.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_array, check_X_y, validate_data

from oocml.engine.batch import FoldBatch
from oocml.learners.estimators import ByValue
from oocml.sources.batches import duplicate, is_frame, is_pandas
from oocml.warning_filters import caught_warnings

_SHOWN = ("columns", "dtype", "dtypes", "name", "ndim", "schema")
_GIVE_TABLES = ("copy", "drop", "filter", "select_dtypes", "to_numpy")
_CHECKS = (check_array, check_X_y, validate_data)  # these read the values, but only to refuse some
_ARITHMETIC = "add and floordiv matmul mod mul or pow sub truediv xor"
_OPERATORS = f"""{_ARITHMETIC} r{_ARITHMETIC.replace(" ", " r")} abs bool call eq float format ge gt
    hash index int invert le lt ne neg reduce_ex repr setitem str"""
_NOTHING = object()  # a stand-in for this shows nothing at all


def learns_only_columns(transformer: Any, few_rows: FoldBatch | None) -> bool:
    """Whether `fit` ignores the rows. Without any to imitate, it must not touch X or y at all."""
    members = inspect.getmembers_static(type(transformer), _calls_a_check)
    methods = {name: _with_checks_on_hidden(method) for name, method in members}
    fit = _with_checks_on_hidden(type(transformer).fit)

    def learnt(X: Any, y: Any) -> Any:
        fitted = clone(transformer)
        vars(fitted).update({name: MethodType(each, fitted) for name, each in methods.items()})
        fit(fitted, X, y)
        return {name: value for name, value in vars(fitted).items() if name not in methods}

    if few_rows is None:
        return ignores_values(learnt, _NOTHING, _NOTHING)
    return ignores_values(learnt, few_rows.X, few_rows.y)


def ignores_values(function: Callable[..., Any], *tables: Any) -> bool:
    """Whether the function does without the values of these tables. Any doubt counts as no."""
    uses = _Uses()
    try:
        with caught_warnings():
            hidden = (None if each is None else _Hidden(each, uses) for each in tables)
            found = ByValue.of(function(*hidden))
            if uses or tables[0] is _NOTHING:
                return not uses
            # A test such as `type(X) is DataFrame` goes unnoticed, but leads to another result.
            copies = (None if each is None else duplicate(each) for each in tables)
            return found == ByValue.of(function(*copies))
    except (Exception, _Used):
        return False


class _Used(BaseException):
    """Ends the function. It is no `Exception`, so that the function is unlikely to catch it."""


class _Uses:
    """True if a stand-in was used for more than its columns."""

    def __init__(self) -> None:
        self.has_read = False
        # `list(X)` asks for the length too, but can do without. So the places of calls are noted.
        self.counted, self.iterated = set[tuple[Any, int]](), set[tuple[Any, int]]()

    def __bool__(self) -> bool:
        return self.has_read or bool(self.counted - self.iterated)


def _place_of_call() -> tuple[Any, int]:
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti


class _Hidden:
    def __init__(self, table: Any, uses: _Uses) -> None:
        self._table, self._uses = table, uses

    def _use(self, *_: Any, **__: Any) -> NoReturn:
        self._uses.has_read = True
        raise _Used

    def _hide(self, table: Any) -> Any:
        return _Hidden(table, self._uses)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # lets isinstance see the real table
        return self._use() if self._table is _NOTHING else type(self._table)

    def __getattr__(self, name: str) -> Any:
        if self._table is _NOTHING or name.startswith("_"):
            self._use()
        found = getattr(self._table, name)
        if name in ("dtype", "dtypes") and is_pandas(self._table):
            return found.map(_without_levels) if is_pandas(found) else _without_levels(found)
        if name == "shape":
            return self._hide(_NOTHING), *found[1:]
        if name in _GIVE_TABLES:
            return lambda *arguments, **options: self._hide(found(*arguments, **options))
        return found if name in _SHOWN else self._hide(found if name == "values" else _NOTHING)

    def __getitem__(self, key: Any) -> Any:
        return self._hide(self._table[key]) if is_frame(self._table) else self._use()

    def __len__(self) -> int:
        self._uses.counted.add(_place_of_call())
        raise TypeError("The number of rows is hidden.")

    def __iter__(self) -> Any:
        self._uses.iterated.add(_place_of_call())
        return iter(self._table.columns) if is_frame(self._table) else self._use()


for _name in _OPERATORS.split():
    setattr(_Hidden, f"__{_name}__", _Hidden._use)


def _without_levels(dtype: Any) -> Any:
    return pd.CategoricalDtype() if isinstance(dtype, pd.CategoricalDtype) else dtype


def _with_checks_on_hidden(function: Any) -> Any:
    """A copy of the function whose calls to scikit-learn's checks of X take stand-ins too."""
    if not isinstance(function, FunctionType):
        return function
    names = _Globals(function.__globals__)
    copy = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Globals(dict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _for_hidden(super().__getitem__(name))


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _for_hidden(getattr(self._module, name))


def _for_hidden(value: Any) -> Any:
    """Replace a check, and a helper or a module through which one is called."""
    if any(value is check for check in _CHECKS):
        return partial(_check, value)
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "sklearn":
        return _Module(value)
    return _with_checks_on_hidden(value) if _calls_a_check(value) else value


def _calls_a_check(value: Any) -> bool:
    names = value.__code__.co_names if isinstance(value, FunctionType) else ()
    return any(check.__name__ in names for check in _CHECKS)


def _check(check: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    def shown(value: Any) -> Any:
        return value._table if type(value) is _Hidden else value

    found = check(*map(shown, arguments), **{name: shown(each) for name, each in options.items()})
    hidden = [each for each in (*arguments, *options.values()) if type(each) is _Hidden]
    if not hidden:
        return found
    return tuple(map(hidden[0]._hide, found)) if type(found) is tuple else hidden[0]._hide(found)
