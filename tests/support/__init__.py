"""What end-to-end tests are written with. tests/README.md is the manual."""

from .clients import INGRESSES, Client, Refused
from .home import KEY, Home, Record
from .message import Answer, Headers, Reply, Request
from .origin import ORIGIN_IP, Origin, Server
from .waiting import TIMEOUT, wait_for
from .wire import Wire

__all__ = [
    "Answer", "Client", "Headers", "Home", "INGRESSES", "KEY", "ORIGIN_IP", "Origin", "Record",
    "Refused", "Reply", "Request", "Server", "TIMEOUT", "Wire", "wait_for",
]
