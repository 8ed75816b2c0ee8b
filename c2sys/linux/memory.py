"""The memory of a traced process."""

import os

PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


class Memory:
    """An open /proc/PID/mem. It stays bound to one address space, and outlives the thread that it names."""

    def __init__(self, tid: int | None, writable: bool = True) -> None:
        """Without a thread, nothing can be read or written."""
        self._descriptor = -1
        if tid is not None:
            self._descriptor = os.open(f"/proc/{tid}/mem", os.O_RDWR if writable else os.O_RDONLY)

    def read(self, address: int, size: int) -> bytes:
        """As many of the bytes as are mapped."""
        try:
            return os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    def word(self, address: int, size: int = 8) -> int | None:
        raw = self.read(address, size)
        return int.from_bytes(raw, "little") if len(raw) == size else None

    def string(self, address: int, limit: int) -> bytes | None:
        raw = self.read(address, limit)
        return raw.partition(b"\0")[0] if raw else None

    def write(self, address: int, data: bytes) -> bool:
        try:
            return os.pwrite(self._descriptor, data, address) == len(data)
        except OSError:
            return False

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
