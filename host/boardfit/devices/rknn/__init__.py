"""Rockchip's NPU from the host's side: the toolkit, conversion, the simulator, and the backend for a board."""

from boardfit.devices.rknn.backend import RknnBackend, recipe_for
from boardfit.devices.rknn.simulation import Simulation, convert, lacks_board, simulate, simulator

__all__ = ["RknnBackend", "Simulation", "convert", "lacks_board", "recipe_for", "simulate", "simulator"]
