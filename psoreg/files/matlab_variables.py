"""The variables of a MAT file. SciPy reads versions 5 to 7, and h5py version 7.3."""

import os
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, matlab

from psoreg.errors import DataError
from psoreg.files import limits
from psoreg.formatting import format_list

Variables = dict[str, np.ndarray]
_MI_COMPRESSED = 15  # the data type that MATLAB calls miCOMPRESSED
_NUMERIC_CLASSES = ("double", "single", "logical", "int", "uint")


def read_variables(path: Path) -> tuple[Variables, list[str]]:
    """Return the vectors and matrices of real numbers, each with two axes, and the names of the objects beside them.

    A struct's fields are called `struct.field`.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # about networks, figures and other objects in a workspace
            contents = dict(_read_hdf5(path) if matlab.matfile_version(path)[0] == 2 else _read_v5(path))
    except (DataError, MemoryError):
        raise
    except ImportError:
        raise DataError(
            f"{path.name} is a MAT file of version 7.3, which needs h5py. Run `pip install h5py`, or save it again "
            "in MATLAB with the option -v7."
        ) from None
    except Exception as error:  # SciPy and h5py raise many exception types for a corrupt file
        raise DataError(f"{path.name} is damaged ({error}). Save it again from MATLAB.") from None
    numeric_arrays = {
        name: array for name, array in contents.items() if isinstance(array, np.ndarray) and array.dtype.kind in "fiub"
    }
    variables = {
        name: array.reshape(len(array), -1)
        for name, raw_array in numeric_arrays.items()
        if 0 < (array := raw_array.squeeze()).ndim <= 2 and array.size
    }
    object_names = [
        name
        for name, value in contents.items()
        if name not in numeric_arrays and not isinstance(value, str | int | float)
    ]
    if not variables:
        detail = f", only MATLAB objects and the like: {format_list(object_names)}" if object_names else ""
        raise DataError(f"{path.name} holds no matrix of numbers{detail}. Save a MATLAB table with writetable, as CSV.")
    return variables, object_names


def _read_v5(path: Path) -> Iterator[tuple[str, Any]]:
    limits.check_limit(path.name, _sum_declared_bytes(path), limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
    with path.open("rb") as file:  # one at a time, since SciPy calls every object None
        parts = [part for name, part in matlab.varmats_from_mat(file) if name]
    total_bytes = 0
    for part in parts:
        for name, value in _flatten_structs(loadmat(part, simplify_cells=True), ""):
            total_bytes += 8 * getattr(value, "size", 1)  # integers may be stored in one byte
            limits.check_limit(path.name, total_bytes, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
            yield name, value


def _sum_declared_bytes(path: Path) -> int:
    """Sum the uncompressed sizes that the compressed variables of a v5 file declare in their tags."""
    total_bytes = 0
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II")
        while len(chunk := file.read(1024)) > tag.size:
            data_type, size = tag.unpack_from(chunk)
            if data_type == _MI_COMPRESSED:
                total_bytes += tag.unpack(zlib.decompressobj().decompress(chunk[tag.size :], tag.size))[1]
            file.seek(tag.size + size - len(chunk), os.SEEK_CUR)
    return total_bytes


def _flatten_structs(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if name.startswith("__"):
            continue
        if isinstance(value, dict):
            yield from _flatten_structs(value, f"{prefix}{name}.")
        elif isinstance(value, matlab.MatlabOpaque):  # older versions of SciPy keep its name in the first field
            yield prefix + (value[0][0].decode() if name == "None" else name), None
        elif isinstance(value, matlab.MatlabFunction | matlab.MatlabObject | list):  # a list contains structs
            yield prefix + name, None
        else:
            is_cell_array = isinstance(value, np.ndarray) and value.dtype == object
            yield prefix + name, _stack_cells(list(value.flat), value.shape) if is_cell_array else value


def _stack_cells(cells: list[Any], shape: tuple[int, ...]) -> np.ndarray | None:
    """Return a cell array of equally sized numeric cells, as con2seq makes it, with `shape` as its first axes."""
    with suppress(ValueError, TypeError):
        array = np.array([np.asarray(cell).tolist() for cell in cells])
        stacked = array.reshape(*shape, *array.shape[1:]).squeeze()
        return stacked if stacked.dtype.kind in "fiub" and stacked.ndim <= 2 else None
    return None


def _read_hdf5(path: Path) -> Iterator[tuple[str, Any]]:
    import h5py

    total_bytes = 0

    def get_matlab_class(item: Any) -> str:
        return np.bytes_(item.attrs.get("MATLAB_class", b"")).decode()

    def read_array(item: Any, is_nested: bool = False) -> np.ndarray | str | None:
        nonlocal total_bytes
        matlab_class = get_matlab_class(item)
        if not isinstance(item, h5py.Dataset) or not matlab_class.startswith(
            _NUMERIC_CLASSES if is_nested else (*_NUMERIC_CLASSES, "cell")
        ):
            return "" if matlab_class == "char" else None  # an object is stored as six numbers that point to it
        total_bytes += 8 * item.size
        limits.check_limit(path.name, total_bytes, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
        if "MATLAB_empty" in item.attrs:
            return np.empty(0)
        array = item[()].T  # MATLAB stores the axes in reverse order
        if matlab_class == "cell":
            return _stack_cells([read_array(file[reference], True) for reference in array.flat], array.shape)
        return array

    def walk_group(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name in sorted(name for name in group if not name.startswith("#")):
            if isinstance(group[name], h5py.Group) and get_matlab_class(group[name]) == "struct":
                yield from walk_group(group[name], f"{prefix}{name}.")
            else:
                yield prefix + name, read_array(group[name])

    with h5py.File(path) as file:
        yield from walk_group(file, "")
