"""Where perwatt looks and where it writes."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder of stored runs: `PERWATT_HOME`, or the user's data folder."""
    return Path(os.environ.get("PERWATT_HOME") or platformdirs.user_data_dir("perwatt"))


def cache() -> Path:
    """The folder of compiled kernels, which may be deleted at any time."""
    if chosen := os.environ.get("PERWATT_CACHE"):
        return Path(chosen)
    if os.environ.get("PERWATT_HOME"):
        return home() / "cache"
    return Path(platformdirs.user_cache_dir("perwatt"))


def sysfs() -> Path:
    """The sysfs root: `PERWATT_SYSFS`, or /sys."""
    return Path(os.environ.get("PERWATT_SYSFS") or "/sys")
