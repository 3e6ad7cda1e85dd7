"""Loopback stand-ins for model providers, which refuse what the real ones refuse."""

from .server import PROVIDERS, Provider
from .steps import At, Call, Cited, Drop, End, Finish, Hold, HttpError, Raw, Search, Think

__all__ = [
    "PROVIDERS",
    "At",
    "Call",
    "Cited",
    "Drop",
    "End",
    "Finish",
    "Hold",
    "HttpError",
    "Provider",
    "Raw",
    "Search",
    "Think",
]
