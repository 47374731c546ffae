"""Columns that grow batch by batch, without ever being held twice."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


class Store:
    """Takes floats, dictionary-encoded labels, and under "job" integer or text ids."""

    def __init__(self) -> None:
        self.count = 0
        self._arrays: dict[str, NDArray[Any]] = {}
        self._labels: defaultdict[str, list[Any]] = defaultdict(list)  # each batch's dictionary
        self._ids: list[Any] = []

    def append(self, columns: Mapping[str, Any], keep: NDArray[np.bool_]) -> None:
        rows = slice(None) if keep.all() else keep
        before, self.count = self.count, self.count + int(keep.sum())
        for name, values in columns.items():
            if name == "job":
                self._ids.append(values if rows is not keep else values.filter(keep))
                continue
            if isinstance(values, pa.DictionaryArray):
                earlier = sum(map(len, self._labels[name]))
                self._labels[name].append(values.dictionary.cast(pa.large_string()))
                codes = values.indices.fill_null(-1).to_numpy()
                values = np.where(codes < 0, np.int32(-1), codes + np.int32(earlier))
            array = self._arrays.setdefault(name, np.empty(0, values.dtype))
            array.resize(self.count, refcheck=False)  # the allocator remaps it, without a copy
            array[before:] = values[rows]

    def columns(self) -> dict[str, Any]:
        """Hand over everything, as NumPy or pandas arrays."""
        columns: dict[str, Any] = self._arrays
        for name, dictionaries in self._labels.items():
            columns[name] = categorical(columns[name], pa.concat_arrays(dictionaries))
        if all(pa.types.is_integer(ids.type) for ids in self._ids):
            columns["job"] = np.concatenate([ids.to_numpy() for ids in self._ids])
        else:
            text = pa.chunked_array([ids.cast(pa.large_string()) for ids in self._ids])
            columns["job"] = pd.array(text, dtype="str")
        self._arrays, self._ids = {}, []
        self._labels.clear()
        pa.default_memory_pool().release_unused()
        return columns


def categorical(codes: NDArray[np.int32], labels: Any) -> pd.Categorical:
    """`labels[codes]`, with -1 for none. Labels may repeat, and unused ones are dropped."""
    used = np.zeros(len(labels) + 1, np.bool_)
    used[codes] = True
    used[-1] = False
    # macOS stores an accent apart from its letter, and the name is the same either way.
    names = pc.utf8_normalize(labels.filter(used[:-1]), "NFC").dictionary_encode()
    places = np.full(len(used), -1, np.int32)
    places[used] = names.indices.to_numpy()
    return pd.Categorical.from_codes(places[codes], pd.Index(pd.array(names.dictionary, "str")))


def duplicates(jobs: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Which rows repeat an earlier one in every column, the id included."""
    copies = np.zeros(len(jobs["job"]), np.bool_)
    digest = np.zeros(len(copies), np.uint64)
    for name in ("job", "submit_s", "start_s", "run_s"):
        if isinstance(values := jobs.get(name), np.ndarray):
            digest ^= values.view(np.uint64)
            digest ^= digest >> np.uint64(32)
            digest *= np.uint64(0x9E3779B97F4A7C15)
    ordered = np.sort(digest)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        alike = np.flatnonzero(pd.Series(digest, copy=False).isin(repeated))
        # Tasks of an array are often alike in all but their ids, so those are compared first.
        alike = alike[pd.Series(jobs["job"].take(alike)).duplicated(keep=False).to_numpy()]
        rows = pd.DataFrame({name: values.take(alike) for name, values in jobs.items()})
        copies[alike] = rows.duplicated().to_numpy()
    return copies


def share_ids(jobs: Mapping[str, Any], copies: NDArray[np.bool_]) -> bool:
    """Whether most `copies` have the id and submit time of jobs that differ from each other.

    Some sites give all tasks of an array one id, so two of them may be alike and both have run.
    """
    rows = np.flatnonzero(np.isin(jobs["submit_s"], jobs["submit_s"][copies]))
    keys = [jobs[name].take(rows) for name in ("job", "submit_s", "cluster") if name in jobs]
    distinct = pd.Series(~copies[rows]).groupby(keys, dropna=False).transform("sum").to_numpy()
    return bool(np.mean(distinct[copies[rows]] > 1) > 0.5)
