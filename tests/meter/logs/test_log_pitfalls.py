"""Everyday logs in which a plain sum goes wrong. Every answer is worked out by hand."""

import numpy as np
import pytest
from standins.meter_logs import written

from perwatt.errors import InputError
from perwatt.meter.logs.analysis import trace
from perwatt.tables import files
from perwatt.tables import table as table_module


def date(second, start="2024-05-01T12:00:00"):
    return str(np.datetime64(start) + second).replace("T", " ")


@pytest.mark.parametrize(
    ("header", "row", "watts"),
    [
        ("L1_W,L2_W,L3_W,P_total_W", "1,2,4,7", 7),
        ("pkg_w,core_w,uncore_w,dram_w", "10,7,1,4", 14),
        ("ac_w,dc_w", "100,90", 100),
        ("power_w,power_kw", "100,0.1", 100),
        ("power_w,power_w", "300,200", 500),
        ("power_w,power2_w", "300,200", 500),
        ("pdu_w,pdu2_w,pdu3_w", "300,200,250", 750),
        ("gpu_w,gpu0_w,gpu1_w", "300,200,100", 300),
        ("server_w,nas_w,router_w", "300,50,10", 360),
        ("pdu1_w,pdu2_w,pdu3_j", "300,200,{t}0", 510),
        ("pdu1_w,pdu1_j", "11,{t}0", 10),
        ("energy_uj", "{t}000000", 1),
    ],
)
def test_meters_beside_each_other_add_and_those_inside_do_not(tmp_path, header, row, watts):
    log = written(tmp_path, f"t,{header}", [f"{t},{row.format(t=t)}" for t in range(11)])
    assert trace(log).reading.energy_j == pytest.approx(10 * watts)


@pytest.mark.parametrize(
    "glitches", [{50: 2**32 - 1, 51: 2**32 - 1}, {50: 500, 51: 0}, {100: 2**32 - 1}]
)
def test_a_counters_glitch_of_several_rows_or_in_the_last_adds_nothing(tmp_path, glitches):
    log = written(tmp_path, "t,energy_j", [(t, glitches.get(t, 10_000 + t)) for t in range(101)])
    assert trace(log).to_json()["mean_power_w"] == pytest.approx(1)


def test_a_reset_within_a_gap_is_not_taken_for_a_pause(tmp_path):
    rows = [(t, t if t < 20 else t - 30) for t in range(101) if not 20 <= t < 70]
    result = trace(written(tmp_path, "t,energy_j", rows)).to_json()
    assert (result["energy_j"], result["origin"]) == (pytest.approx(100), "mixed")


def test_the_interval_allows_for_a_counter_that_moves_more_slowly_than_it_is_polled(tmp_path):
    log = written(tmp_path, "t,energy_j", [(t, 1000 + t // 10 * 1001) for t in range(101)])
    result = trace(log, start="11s", end="19s").to_json()
    assert result["low_j"] <= 8 * 100.1 <= result["high_j"]


def test_a_clock_that_goes_back_is_not_sorted_away(tmp_path):
    seconds = [t if t < 7200 else t - 3600 for t in range(0, 14_401, 7)]
    log = written(tmp_path, "time,watts", [(date(t, "2024-10-27T01:00:00"), 1) for t in seconds])
    with pytest.raises(InputError, match=r"goes back by 3593 s.*--timezone"):
        trace(log)
    assert trace(log, timezone="Europe/Berlin").reading.energy_j == pytest.approx(14_399)


def test_overlapping_exports_and_pieces_out_of_order_are_read(tmp_path):
    seconds = [*range(200, 301), *range(150), *range(100, 200)]
    log = written(tmp_path, "t,watts", [(t, t) for t in seconds])
    assert trace(log).reading.energy_j == pytest.approx(300**2 / 2)


def test_times_of_day_around_noon_are_no_spreadsheet_dates(tmp_path):
    log = written(tmp_path, "time,watts", [(date(t)[11:], 5) for t in range(11)])
    assert trace(log).reading.energy_j == pytest.approx(50)


@pytest.mark.parametrize(
    ("header", "row", "missing"),
    [
        ("time,watts", "{date},{t}", "{date},-"),
        ("time,host,power_kw", "{date}+02:00,a,0.{t:03}", "{date}+02:00,a,"),
        ("t,watts", "{t},{t}", "{t},n/a"),
        ("timestamp, index, power.draw [W]", "{smi}.000, 0, {t} W", "{smi}.000, 0, [N/A]"),
    ],
)
def test_blocks_parsed_directly_agree_with_text(tmp_path, monkeypatch, header, row, missing):
    def line(form, t):
        return form.format(t=t, date=date(t), smi=date(t).replace("-", "/"))

    rows = [line(missing if t == 500 else row, t) for t in range(901)]
    rows[700:700], rows[300:300] = [header], [""]
    monkeypatch.setattr(files, "BLOCK_CHARS", 500)
    typed, direct = table_module._typed, []
    monkeypatch.setattr(table_module, "_typed", lambda *a: direct.append(typed(*a)) or direct[-1])
    assert trace(written(tmp_path, header, rows)).reading.energy_j == pytest.approx(900**2 / 2)
    assert sum(part is not None for part in direct) > len(direct) / 2
    rows[800] = rows[800].rpartition(",")[0] + ",oops"
    with pytest.raises(InputError, match="line 802: 'oops'"):
        trace(written(tmp_path, header, rows))


def test_gpus_that_nothing_tells_apart_are_not_taken_for_one(tmp_path):
    rows = [f"2024/05/01 12:00:{k * 0.012:06.3f}, {100 + k % 8} W" for k in range(400)]
    with pytest.raises(InputError, match="Add index"):
        trace(written(tmp_path, "timestamp, power.draw [W]", rows))
