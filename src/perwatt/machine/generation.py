"""What a processor's name and instruction set say about its age and its kind."""

import re
from dataclasses import dataclass
from typing import Literal

from perwatt.machine.cpu import HostCpu

Kind = Literal["server", "desktop", "laptop", "board"]

# The year in which each line of processors went on sale. The first match counts.
_YEAR_BY_NAME = (
    (r"EPYC \d\w\w5", 2024),
    (r"EPYC \d\w\w4", 2022),
    (r"EPYC 7\w\w3", 2021),
    (r"EPYC 7\w\w2", 2019),
    (r"EPYC \d\w\w1", 2017),
    (r"Opteron.* [346]3\d\d|Opteron.* [346]2\d\d", 2012),
    (r"Opteron.* [46]1\d\d", 2010),
    (r"Opteron.* [28]4\d\d", 2009),
    (r"Opteron", 2008),
    (r"Xeon.* 6\d{3}[EP]\b", 2024),
    (r"(Platinum|Gold|Silver|Bronze|Max) \d[45]\d\d|E-24\d\d", 2023),
    (r"(Platinum|Gold|Silver|Bronze) \d3\d\d|E-23\d\d", 2021),
    (r"(Platinum|Gold|Silver|Bronze) \d2\d\d|E-2[12]\d\d", 2019),
    (r"(Platinum|Gold|Silver|Bronze) \d1\d\d", 2017),
    (r"E[357]-\d{4}\w? ?v[456]", 2016),
    (r"E[357]-\d{4}\w? ?v3|i[357]-4\d{3}", 2014),
    (r"E[357]-\d{4}\w? ?v2", 2013),
    (r"E[35]-\d{4}", 2012),
    (r"Xeon.*( [ELWX](3[456]|5[56]|[67]5)\d\d|E7- ?\d{4})|i[357][- ]+(CPU +)?\d{3}\b", 2010),
    (r"Xeon.* [ELX][357]\d{3}", 2008),
    (r"Xeon.* [357]\d{3}\w? +@|Xeon\(TM\)|Pentium\(R\) D", 2006),
    (r"Neoverse-[NV][23]|Ampere-1", 2023),
    (r"Neoverse|A64FX", 2020),
)
# Hypervisors hide the model number, but pass on the instructions that each generation added.
_YEAR_BY_FLAG = (
    ("avx512_vp2intersect", 2024),
    ("amx_tile", 2023),
    ("avx_vnni", 2022),
    ("sve", 2022),
    ("vaes", 2021),
    ("asimd", 2020),
    ("avx512_vnni", 2019),
    ("rdpid", 2019),
    ("clflushopt", 2017),
    ("avx2", 2014),
    ("avx", 2012),
    ("sse4_2", 2010),
)
_UNDATED = 2019

_KIND_BY_NAME: tuple[tuple[str, Kind], ...] = (
    (r"Cortex-A", "board"),
    (r"Xeon.*(E3-|E-2|CPU +[ELWX]?3\d{3}\b)|EPYC 4", "desktop"),  # desktop dies sold for servers
    (r"Xeon|EPYC|Opteron|Threadripper", "server"),
    (r"Apple|Snapdragon|Atom|Ryzen AI|\bN\d{2,4}\b|\d(U|Y|P|V|H[KQSX]?|MQ?|G[147])\b", "laptop"),
    (r"Core\(TM\)|Ryzen|Athlon|Pentium|Celeron|Phenom|FX\(tm\)", "desktop"),
)
_LOW_POWER = r"\bL\d{4}|E[35]-\d{4}L|\d ?(HE|EE)\b|i\d-\d+T\b"


@dataclass(frozen=True)
class Generation:
    year: int
    kind: Kind
    low_power: bool  # a part sold for its low thermal rating
    named: bool  # the year came from the model number, not from a guess


def generation(cpu: HostCpu) -> Generation:
    def says(pattern: str) -> bool:
        return re.search(pattern, cpu.name, re.IGNORECASE) is not None

    by_name = next((year for pattern, year in _YEAR_BY_NAME if says(pattern)), None)
    by_flag = next((year for flag, year in _YEAR_BY_FLAG if flag in cpu.flags), _UNDATED)
    return Generation(
        year=by_name or by_flag,
        kind=next((kind for pattern, kind in _KIND_BY_NAME if says(pattern)), "server"),
        low_power=says(_LOW_POWER),
        named=by_name is not None,
    )
