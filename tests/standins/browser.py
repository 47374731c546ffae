"""A page as a real browser draws it."""

import os
import re
import shutil
import subprocess

import pytest

from standins.command import PATIENCE_S


def drawn(page):
    """The page's main element, once its scripts have run."""
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += [f"user-data-dir={page.parent / 'profile'}", *["no-sandbox"] * (os.geteuid() == 0)]
    argv = [browser, *(f"--{flag}" for flag in flags), page.as_uri()]
    dom = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE_S, check=True)
    return re.search("<main>.*</main>", dom.stdout, re.DOTALL)[0]
