"""Deflate on every core. The bytes do not depend on how many there are."""

from concurrent.futures import Executor

from zlib_ng import zlib_ng

_PIECE = 1 << 22
_RAW = -zlib_ng.MAX_WBITS  # a zip entry has no zlib header


class ParallelDeflate:
    """A compressor as zipfile wants one. Pieces that end on a whole byte can simply be joined."""

    def __init__(self, threads: Executor) -> None:
        self._threads = threads

    def compress(self, data: bytes) -> bytes:
        pieces = (memoryview(data)[start : start + _PIECE] for start in range(0, len(data), _PIECE))
        return b"".join(self._threads.map(_deflate, pieces))

    def flush(self) -> bytes:
        return zlib_ng.compressobj(wbits=_RAW).flush()


def _deflate(piece: memoryview) -> bytes:
    compressor = zlib_ng.compressobj(wbits=_RAW)
    return compressor.compress(piece) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)
