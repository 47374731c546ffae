"""Fitting a machine to a site's measured power."""

from perwatt.facility.calibration.procedure import calibrate
from perwatt.facility.calibration.result import Calibration, Comparison, Error

__all__ = ["Calibration", "Comparison", "Error", "calibrate"]
