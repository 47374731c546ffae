import numpy as np
import pandas as pd
import pytest
from standins.meter_logs import EPOCH_S, written

from perwatt.errors import InputError
from perwatt.meter.logs.analysis import trace
from perwatt.tables import files

SMI = "2024/05/01 12:00:{:06.3f}"
NANO = "RAM 1590/3956MB (lfb 224x4MB) SWAP 12/1978MB (cached 0MB) CPU [10%@1479,off] GPU@35.5C "


def powers(result):
    return {meter["name"]: round(meter["mean_power_w"], 3) for meter in result.meters}


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("t,a_w,b [kW],temp", "{t},100,0.2,{t}", {"a_w": 100, "b [kW]": 200}),
        ("t,power,state", "{t},1.5 kW,s{half}", {"power": 1500}),
        ("t,power_w,power_limit_w,max_w", "{t},100,300,120", {"power_w": 100}),
        ("t,power_w,power_avg_w", "{t},100,101", {"power_w": 100}),
        ("t,power_w,energy_j", "{t},99,{t}00", {"energy_j": 100}),
        ("t,a_w,b_w,total_w", "{t},1,2,3", {"total_w": 3}),
        ("t,a_w,b_w,total_w", "{t},1,2,0", {"a_w": 1, "b_w": 2, "total_w": 0}),
        ("t,node_w,cpu_w,gpu_w", "{t},9,2,3", {"node_w": 9}),
        ("t,node1_w,node2_w", "{t},9,2", {"node1_w": 9, "node2_w": 2}),
        ("t,it_w,cooling_w", "{t},9,2", {"it_w": 9, "cooling_w": 2}),
        ("t,it_w,cooling_w,facility_w", "{t},9,2,12", {"facility_w": 12}),
        ("t,r1_total_w,r1_a_w,r10_w", "{t},9,2,4", {"r1_total_w": 9, "r10_w": 4}),
        ("t,meter,watts", "{t},a,1\n{t},b,2\n{t},Total,3", {"Total": 3}),
        ("t,pdu,num,power_w", "{t},a,1,1\n{t},a,2,2", {"a_num_1": 1, "a_num_2": 2}),
        ("t,where,power_w", "{t},left,1\n{t}.5,right,2", {"left": 0.947, "right": 1.895}),
        ("t,host,node_w,gpu_w", "{t},a,5,1\n{t},b,7,2", {"a_node_w": 5, "b_node_w": 7}),
        ("t,sensor,value,unit", "{t},a,2,kW\n{t},b,230,V", {"a": 2000}),
    ],
)
def test_each_watt_of_a_table_counts_once(tmp_path, header, row, expected):
    log = written(tmp_path, header, [row.format(t=t, half=t // 5) for t in range(10)])
    assert powers(trace(log)) == expected


def test_an_unnamed_total_is_pointed_out_and_can_be_chosen(tmp_path):
    log = written(tmp_path, "t,a_w,b_w,c_w", [(t, t, 5, t + 5) for t in range(10)])
    assert "'c_w' equals the sum" in trace(log).reading.warnings[0]
    assert powers(trace(log, only="c_w")) == {"c_w": 9.5}


def test_rotated_logs_join_and_simultaneous_ones_add(tmp_path):
    def part(name, first):
        return written(tmp_path, "t,power_w", [(first + t, 10) for t in range(5)], name)

    early, late, other = part("a.csv", 0), part("b.csv", 5), part("c.csv", 0)
    assert trace([late, early]).reading.energy_j == 90
    assert powers(trace([early, other])) == {"a.csv:power_w": 10, "c.csv:power_w": 10}
    with pytest.raises(InputError, match="counted twice"):
        trace([early, early])


def test_batches_and_parquet_give_the_same(tmp_path, monkeypatch):
    rows = [(EPOCH_S + t, meter, t % 7 + k) for k, meter in enumerate("abc") for t in range(900)]
    log = written(tmp_path, "time,meter,power_w", rows)
    pd.read_csv(log).to_parquet(tmp_path / "log.parquet")
    whole = powers(trace(log))
    monkeypatch.setattr(files, "BLOCK_CHARS", 5000)
    assert powers(trace(log)) == powers(trace(tmp_path / "log.parquet")) == whole


def test_the_repeated_autumn_hour_is_counted_for_each_meter(tmp_path):
    clocks = pd.date_range("2024-10-26 23:00", periods=25, freq="10min", tz="UTC")
    shown = clocks.tz_convert("Europe/Berlin").tz_localize(None)
    rows = [(time, meter, 100 + k) for meter in "ab" for k, time in enumerate(shown)]
    log = written(tmp_path, "time,meter,power_w", rows)
    assert trace(log, timezone="Europe/Berlin").reading.energy_j == 2 * 112 * 4 * 3600
    with pytest.raises(InputError, match="--timezone"):
        trace(log)


@pytest.mark.parametrize("unit", ["", " W"])
@pytest.mark.parametrize("indexed", [True, False])
def test_nvidia_smi_with_several_boards(tmp_path, unit, indexed):
    rows = [
        f"{SMI.format(tick / 10 + board / 1000)}, {f'{board}, ' * indexed}A100, 400.00{unit}, "
        + ("[N/A]" if board == 2 or tick == 7 else f"{100 * board + 50:.2f}{unit}")
        for tick in range(100)
        for board in range(3)
    ]
    header = f"timestamp, {'index, ' * indexed}name, power.limit [W], power.draw [W]"
    result = trace(written(tmp_path, header, [*rows, "2024/05/01 12:0"]))
    assert powers(result) == pytest.approx({"gpu-0": 50, "gpu-1": 150}, rel=1e-3)
    assert [missing.name for missing in result.reading.not_covered] == ["gpu-2"]
    assert not result.reading.complete


def test_nvidia_smi_falls_back_from_an_unsupported_instant_field(tmp_path):
    rows = [f"{SMI.format(t)}, 70.00 W, [Not Supported]" for t in range(5)]
    log = written(tmp_path, "timestamp, power.draw [W], power.draw.instant [W]", rows)
    assert powers(trace(log)) == {"gpu-0": 70}


@pytest.mark.parametrize(
    ("rails", "watts"),
    [
        ("POM_5V_IN 1897/1850 POM_5V_GPU 41/41 POM_5V_CPU 331/331", 1.897),
        ("VDD_IN 4900mW/5000mW VDD_CPU_GPU_CV 924mW/939mW VDD_SOC 1500mW/1600mW", 4.9),
        ("GPU 100/1 CPU 200/1 SOC 300/1 CV 0/0 VDDRQ 400/1 SYS5V 500/1", 1.5),
        (
            "VDD_GPU_SOC 2000mW/1mW/9mW VDD_CPU_CV 1000mW/1mW/9mW VIN_SYS_5V0 3000mW/1mW/9mW "
            "VDDQ_VDD2_1V8AO 500mW/1mW/9mW",
            6.0,
        ),
    ],
)
def test_tegrastats(tmp_path, rails, watts):
    lines = [f"05-01-2024 12:00:{int(t):02} {NANO}{rails}" for t in np.arange(0.5, 10.3, 0.25)]
    reading = trace(written(tmp_path, "", lines), timezone="UTC").reading
    assert (reading.time_s, reading.started_at) == (9.75, EPOCH_S + 43200.5)
    assert reading.mean_power_w == pytest.approx(watts)
    undated = written(tmp_path, "", [NANO + rails] * 5)
    assert trace(undated, period="500ms").reading.energy_j == pytest.approx(2 * watts)
    with pytest.raises(InputError, match="--period"):
        trace(undated)


@pytest.mark.parametrize(
    ("text", "options", "remedy"),
    [
        ("t,energy\n0,1\n1,2", {}, "--unit Wh"),
        ("t,energy\n0,1\n1,2", {"unit": "volts"}, "--unit is"),
        ("t,power_w\n0,1", {}, "two readings"),
        ("t,power_w", {}, "no rows"),
        ("t,power_w\n0,1\n1,oops\n2,1", {}, "line 3"),
        ("t,x,power_w\n0,1,1\n0,2,2\n1,1,1\n1,2,2", {}, "--by"),
        ("t,energy_j\n0,5\n1,4\n2,5\n3,4\n4,5", {}, "--energy interval"),
        ("t,energy_j\n0,5\n1,5\n2,5", {}, "--energy interval"),
        ("time,power_w\n23:59:58,1\n23:59:59,1\n00:00:00,1\n00:00:01,1", {}, "Add the date"),
        ("t,power_w\n0,1\n1,1", {"start": "5s"}, "holds none"),
        ("t,power_w\n0,1\n1,1", {"start": "soon"}, "not a time"),
        ("t,power_w\n0,1\n1,1", {"start": "2024-05-01"}, "only elapsed"),
        ("t,power_w\n0,1\n1,1", {"accuracy": "1"}, "0.5%"),
        ("t,power_w\n0,1\n1,1", {"every": "0s"}, "above zero"),
        ("t,power_w\n0,1\n1,1", {"twice": "pdu"}, "The meters are: power_w"),
        ("time,power_w\n2024-05-01 10:00,1\n2024-05-01 11:00,1", {"end": EPOCH_S}, "--timezone"),
        (f"time,power_w\n{EPOCH_S},1\n{EPOCH_S + 9},1", {"end": "2024-05-01 00:00"}, "--timezone"),
    ],
)
def test_refusals_name_the_remedy(tmp_path, text, options, remedy):
    with pytest.raises(InputError, match=remedy):
        trace(written(tmp_path, text, []), **options)


def test_oddities_in_later_blocks_are_read_as_in_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARS", 300)
    rows = [f"{t},100" for t in range(500)]
    rows[100], rows[200], rows[300], rows[400] = "100,0.1 kW", "t,power_w", ",", "400"
    assert trace(written(tmp_path, "t,power_w", [*rows, "Total,9"])).reading.energy_j == 49_900
    rows[250] = "250,oops"
    with pytest.raises(InputError, match="line 252"):
        trace(written(tmp_path, "t,power_w", rows))


def test_a_counter_that_leaps_is_pointed_out(tmp_path):
    log = written(tmp_path, "t,energy_j", [(t, 100 + t + 1000 * (t > 9)) for t in range(20)])
    assert "in one step" in trace(log).reading.warnings[0]
