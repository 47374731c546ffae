"""Gives a Python process the host name in STANDIN_HOST, so that one machine can play several."""

import os

if host := os.environ.get("STANDIN_HOST"):
    _named = os.uname_result((os.uname()[0], host, *os.uname()[2:]))
    os.uname = lambda: _named
