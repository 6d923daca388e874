"""Builds the turn model's engine from its settings."""

from collections.abc import Callable
from functools import partial

from speechgate.app.config.settings import ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.turns import smart_turn


def prepare(settings: ModelSettings, device: Device) -> Callable[[], smart_turn.SmartTurn]:
    """Download the model, and return the function that loads it."""
    return partial(smart_turn.SmartTurn, smart_turn.fetch_file(settings.model), device)
