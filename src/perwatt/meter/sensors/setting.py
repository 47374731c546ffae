"""One meter as the user names it: `KIND[,OPTION=VALUE...][:TARGET]`.

A setting may hold a secret by mistake, so no message here quotes one.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from perwatt import units
from perwatt.errors import InputError
from perwatt.meter.sensors.protocol import SUPPLIES, Reach, Spec

USER, PASSWORD = "PERWATT_BMC_USER", "PERWATT_BMC_PASSWORD"
# All assumed, until the user gives the device's own figures.
WALL_UPDATE_S, WALL_GAIN = 1.0, 0.05
BMC_UPDATE_S, BMC_GAIN = 5.0, 0.10
BMC_PERIOD_S, BMC_LATE_S = 1.0, 3.0

_COMMON = ("name", "covers", "update", "window", "tolerance")
_CEILING_W = 1e6
_SHORTEST_UPDATE_S = 0.005
_COVERS = {
    "node": "the whole node",
    "supply": "one of the node's supplies",
    "extra": "hardware outside the node",
}


@dataclass(frozen=True, repr=False)
class Setting:
    kind: str
    options: Mapping[str, str]
    target: str
    environ: Mapping[str, str]

    @classmethod
    def parse(cls, text: str, environ: Mapping[str, str]) -> "Setting":
        head, _, target = text.partition(":")
        kind, *pairs = (word.strip() for word in head.split(","))
        options = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
        return cls(kind, options, target.strip(), environ)

    def error(self, message: str) -> InputError:
        return InputError(f"In the {self.kind} meter (--meter or PERWATT_METER), {message}")

    def spec(self, *own_options: str, reach: Reach, update_s: float, gain: float) -> Spec:
        """The spec with these defaults, after checking that every option is known."""
        known = (*_COMMON, *own_options)
        if not all(key in known and value for key, value in self.options.items()):
            raise self.error(
                f"an option is unknown or lacks its value. Write {self.kind},OPTION=VALUE with "
                f"any of {', '.join(known)}."
            )
        covers = self.options.get("covers", "node")
        if covers not in _COVERS:
            raise self.error(f"covers must be one of {', '.join(_COVERS)}.")
        name = self.options.get("name", self.kind)
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise self.error("a name may hold only letters, digits, '_', '.' and '-'.")
        update_s = self._seconds("update", update_s)
        window_s = self._seconds("window", update_s)
        spec = Spec(
            name,
            "platform",
            self.kind,
            covers=_COVERS[covers],
            update_s=max(update_s, window_s),  # a mean takes its window to follow a change
            window_s=window_s,
            gain=self._tolerance(gain),
            ceiling_w=_CEILING_W,
            reach=Reach.BESIDE if covers == "extra" else reach,
        )
        return replace(spec, reach=Reach.WALL, team=SUPPLIES) if covers == "supply" else spec

    def period_s(self, usual_s: float) -> float:
        """How often to ask: at every update, if the user has said how often that is."""
        return self._seconds("update", usual_s)

    @property
    def address(self) -> str:
        """The target, after checking that it holds no login."""
        if "@" in self.target:
            raise self.error(
                "the address holds a login, which other users could read. Put it in "
                f"{USER} and {PASSWORD}, or in a file named by credentials=FILE."
            )
        return self.target

    @property
    def program_environ(self) -> dict[str, str]:
        """For a meter's program: no login, and no meters, lest it use perwatt and start itself."""
        withheld = (USER, PASSWORD, "PERWATT_METER")
        return {key: value for key, value in self.environ.items() if key not in withheld}

    @staticmethod
    def absolute(path: str) -> str:
        """A path that still holds after the program has changed its folder."""
        return str(Path(path).absolute())

    def login(self) -> tuple[str, str] | None:
        """The user and password, from the file of `credentials=` or else the environment."""
        if "credentials" not in self.options:
            user, password = self.environ.get(USER), self.environ.get(PASSWORD)
            if bool(user) != (password is not None):
                raise self.error(f"only half a login is given. Set both {USER} and {PASSWORD}.")
            return (user, password or "") if user else None
        try:
            text = Path(self.options["credentials"]).expanduser().read_text(errors="replace")
        except (OSError, RuntimeError):
            text = ""
        user, colon, password = text.partition("\n")[0].partition(":")
        if not (user and colon):
            raise self.error("credentials= must name a readable file that holds USER:PASSWORD.")
        return user, password

    def _seconds(self, key: str, default_s: float) -> float:
        try:
            value_s = units.parse(self.options[key], "s") if key in self.options else default_s
        except InputError:
            value_s = 0.0
        if value_s < _SHORTEST_UPDATE_S:
            raise self.error(f"{key} must be a time of 5ms or more, as in {key}=1s.")
        return value_s

    def _tolerance(self, default: float) -> float:
        if (text := self.options.get("tolerance")) is None:
            return default
        percent = float(text[:-1]) if re.fullmatch(r"\d*\.?\d+%", text) else math.inf
        if percent >= 100:
            raise self.error("tolerance must be a percentage below 100, as in tolerance=1.5%.")
        return percent / 100
