"""C's structs for compiled code, declared as annotated classes.

A kernel with many tables would pass each one to each helper. Here it passes one pointer, and
writes `state.jobs[j].start`. Nothing checks an index.
"""

import functools
import operator
from typing import Annotated, Any, Generic, Protocol, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numba import extending, from_dtype, types
from numba.core import cgutils
from numba.core.datamodel import models

from perwatt.runtime.native import intrinsic

T = TypeVar("T")

Int32 = Annotated[int, np.int32]
Int8 = Annotated[int, np.int8]
Float32 = Annotated[float, np.float32]


class Rows(Protocol[T]):
    """A field that points to a table of `T`."""

    def __getitem__(self, row: int) -> T: ...
    def __setitem__(self, row: int, value: T) -> None: ...


@functools.cache
def dtype_of(kind: Any) -> np.dtype[Any]:
    """How a number, a pointer to rows, or an annotated class lies in memory."""
    if get_origin(kind) is Annotated:
        return np.dtype(get_args(kind)[1])  # type: ignore[no-any-return]
    if get_origin(kind) is Rows:
        return np.dtype(np.uintp)
    fields = [(name, dtype_of(each)) for name, each in _fields(kind).items()]
    return np.dtype(fields, align=True) if fields else np.dtype(kind)


def table(kind: Any, rows: int) -> Any:
    """Zeroed rows. Those that are never touched take no memory."""
    return np.zeros(rows, dtype_of(kind))


class Struct(Generic[T]):
    """One record at a fixed address, which keeps alive the tables that it points to."""

    def __init__(self, kind: type[T]) -> None:
        self._fields = _fields(kind)
        self._memory = table(kind, 1)
        self._tables: dict[str, Any] = {}
        self.address: int = self._memory.ctypes.data

    def __getitem__(self, name: str) -> Any:
        return self._tables[name] if name in self._tables else self._memory[name].item()

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            if get_origin(self._fields[name]) is Rows:
                (row,) = get_args(self._fields[name])
                self._tables[name] = np.ascontiguousarray(value, dtype_of(row))
                value = self._tables[name].ctypes.data
            self._memory[name] = value

    def allocate(self, **rows: int) -> None:
        self.set(**{name: table(get_args(self._fields[name])[0], n) for name, n in rows.items()})

    def grow(self, **rows: int) -> None:
        """Make tables at least so long, keeping what they hold."""
        for name, least in rows.items():
            if len(old := self._tables[name]) < least:
                self.allocate(**{name: max(least, len(old) * 3 // 2)})
                self._tables[name][: len(old)] = old


def struct_at(kind: Any) -> Any:
    """A function for kernels that takes a `Struct`'s address and gives its record."""

    def at(typer: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return _numba_type(kind)(types.int64), emit

    return intrinsic(at)


def _fields(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


class _RowsType(types.Type):  # type: ignore[misc]
    def __init__(self, row: Any) -> None:
        self.dtype = row
        super().__init__(f"Rows[{row}]")


class _RecordType(types.Record):  # type: ignore[misc]
    """Numba's own record holds only what NumPy can."""

    def __init__(self, kind: Any) -> None:
        self._layout = dtype_of(kind)
        offsets: Any = self._layout.fields
        fields = [
            (name, {"type": _numba_type(each), "offset": offsets[name][1]})
            for name, each in _fields(kind).items()
        ]
        super().__init__(fields, self._layout.itemsize, aligned=True)
        self.name = f"{kind.__module__}.{kind.__qualname__}"

    @property
    def dtype(self) -> Any:
        return self._layout

    @property
    def mangling_args(self) -> Any:
        return self.name, ()


class _RowsModel(models.PointerModel):  # type: ignore[misc]
    def load_from_data_pointer(self, builder: Any, ptr: Any, align: int | None = None) -> Any:
        """No kernel moves a table, so its address need not be read again after each store."""
        address = builder.load(ptr, align=align)
        address.set_metadata("invariant.load", builder.module.add_metadata([]))
        return address


extending.register_model(_RowsType)(_RowsModel)
extending.register_model(_RecordType)(models.RecordModel)


@functools.cache
def _numba_type(kind: Any) -> Any:
    if get_origin(kind) is Rows:
        return _RowsType(_numba_type(*get_args(kind)))
    return _RecordType(kind) if dtype_of(kind).names else from_dtype(dtype_of(kind))


def _type_getitem(context: Any) -> Any:
    def typer(rows: Any, row: Any) -> Any:
        return rows.dtype if isinstance(rows, _RowsType) else None

    return typer


def _type_setitem(context: Any) -> Any:
    def typer(rows: Any, row: Any, value: Any) -> Any:
        return types.none if isinstance(rows, _RowsType) else None

    return typer


def _getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    place = builder.gep(values[0], [values[1]], inbounds=True)
    return context.unpack_value(builder, signature.return_type, place)


def _setitem(context: Any, builder: Any, signature: Any, values: Any) -> None:
    row = signature.args[0].dtype
    place = builder.gep(values[0], [values[1]], inbounds=True)
    if isinstance(row, types.Record):  # Numba would copy it byte by byte
        cgutils.raw_memmove(builder, place, values[2], cgutils.intp_t(row.size), 1)
    else:
        context.pack_value(
            builder, row, context.cast(builder, values[2], signature.args[2], row), place
        )


extending.type_callable(operator.getitem)(_type_getitem)
extending.type_callable(operator.setitem)(_type_setitem)
extending.lower_builtin(operator.getitem, _RowsType, types.Integer)(_getitem)
extending.lower_builtin(operator.setitem, _RowsType, types.Integer, types.Any)(_setitem)
