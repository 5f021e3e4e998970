"""A home line of 20 Mbit/s with a round trip of 40 ms, made of a TUN device that delays packets.

A program that calls `FAR` reaches a server that listens on `NEAR`. The delay is below TCP, so handshakes and slow start
take as long as on a real line. Both addresses are loopback ones, because ferrodex forwards a login only to those.
"""

import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from pathlib import Path

NEAR, FAR = "127.0.1.1", "127.0.1.2"
BITS_PER_SECOND = 20e6
ROUND_TRIP_MS = 40
# From linux/if_tun.h.
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


class Direction:
    def __init__(self) -> None:
        self.bytes = 0
        self.free_at = 0.0
        # Each packet with the time at which it arrives.
        self.packets: deque[tuple[float, bytes]] = deque()

    def send(self, packet: bytes) -> None:
        self.bytes += len(packet)
        self.free_at = max(self.free_at, time.monotonic()) + 8 * len(packet) / BITS_PER_SECOND
        self.packets.append((self.free_at + ROUND_TRIP_MS / 2000, packet))


class SlowLink:
    """Changes the network of this namespace for good. Packets to `server_port` go up, and all others down."""

    def __init__(self, server_port: int) -> None:
        self.server_port = server_port
        self.up, self.down = Direction(), Direction()
        self.device = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self.device, TUNSETIFF, struct.pack("16sH", b"link", IFF_TUN | IFF_NO_PI))
        Path("/proc/sys/net/ipv4/conf/link/route_localnet").write_text("1")
        # Otherwise each run would start with what TCP has learned in the one before.
        Path("/proc/sys/net/ipv4/tcp_no_metrics_save").write_text("1")
        for command in (
            "address add 127.0.0.1/32 dev lo",
            "address del 127.0.0.1/8 dev lo",
            f"address add {NEAR} peer {FAR} dev link",
            "link set dev link up",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        threading.Thread(target=self.carry, daemon=True).start()

    def carry(self) -> None:
        while True:
            arrivals = [way.packets[0][0] for way in (self.up, self.down) if way.packets]
            wait = max(0, min(arrivals) - time.monotonic()) if arrivals else None
            if select.select([self.device], [], [], wait)[0]:
                self.take(os.read(self.device, 65536))
            for way in (self.up, self.down):
                while way.packets and way.packets[0][0] <= time.monotonic():
                    os.write(self.device, way.packets.popleft()[1])

    def take(self, packet: bytes) -> None:
        is_plain_ipv4 = packet[0] == 0x45
        if is_plain_ipv4:
            way = self.up if int.from_bytes(packet[22:24]) == self.server_port else self.down
            # Swapping the two addresses changes no checksum.
            way.send(packet[:12] + packet[16:20] + packet[12:16] + packet[20:])
