"""Tells systemd how we are, over $NOTIFY_SOCKET. Elsewhere it does nothing."""

import contextlib
import os
import socket
import time


class Notifier:
    """Speaks the sd_notify protocol."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._every = min(1.0, int(os.environ.get("WATCHDOG_USEC", 2e6)) / 2e6)
        self._due = 0.0

    def ready(self) -> None:
        """Says that the start, or a reload, is over."""
        self._send("READY=1")

    def reloading(self) -> None:
        """Says that a reload has begun."""
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        """Says that the daemon is stopping."""
        self._send("STOPPING=1")

    @property
    def due(self) -> bool:
        """Whether it is time to call `alive`."""
        return bool(self._address) and time.monotonic() >= self._due

    def alive(self, status: str) -> None:
        """Feeds the watchdog, and sets the line that `systemctl status` shows."""
        self._due = time.monotonic() + self._every
        self._send(f"WATCHDOG=1\nSTATUS={' '.join(status.split())}")

    def _send(self, message: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
