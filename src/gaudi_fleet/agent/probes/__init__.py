"""Questions with known answers, put to an engine: `choose` picks them and `run` asks them."""

from .choosing import choose
from .running import run
from .settings import SettingError

__all__ = ["SettingError", "choose", "run"]
