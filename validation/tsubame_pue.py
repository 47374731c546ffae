"""Set the cooling of `tsubame2` beside the power table of Tokyo Tech's talk on TSUBAME 2.0.

    python validation/tsubame_pue.py

The claim: the two rows that the model is fitted to have their PUE within 0.02. The others were
not fitted, and are reported and not judged. Four of them give the run's highest cooling power.
"""

from perwatt.machine.load import load_machine
from perwatt.machine.plant import plant_of

# Kilowatts of IT (nodes, network and storage) and of cooling.
FITTED = {"Typical production": (750, 230), "GPU DGEMM": (1538 + 72, 410)}
OTHERS = {
    "Earthquake (highest)": (903 + 72, 345),
    "Graph500 (highest)": (902 + 75, 346),
    "ASUCA weather (highest)": (960 + 78, 270),
    "NAMD (highest)": (1115 + 72, 340),
    "Turbulence": (1190 + 72, 240),
    "Phase field": (1362 + 73, 294),
}
TOLERANCE = 0.02

if __name__ == "__main__":
    plant, misses = plant_of(load_machine("tsubame2")), {}
    for name, (it_kw, cooling_kw) in (FITTED | OTHERS).items():
        model_kw = float(plant.cooling_power(it_kw * 1e3)) / 1e3
        misses[name] = abs(model_kw - cooling_kw) / it_kw
        print(
            f"{name:24} IT {it_kw:5} kW, cooling {cooling_kw} kW, model {model_kw:.0f} kW, "
            f"PUE {1 + cooling_kw / it_kw:.3f}, model {1 + model_kw / it_kw:.3f}"
        )
    raise SystemExit(any(misses[name] > TOLERANCE for name in FITTED))
