"""A real Prometheus on loopback, loaded through its remote-write endpoint."""

import contextlib
import struct

import urllib3

from tests.support.processes import Child, free_port, scratch_directory
from tests.support.programs import program
from tests.support.web import Web


class Prometheus:
    def __init__(self):
        directory, self.port = scratch_directory(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = directory / "queries.log"
        (directory / "config.yml").write_text(f"global: {{query_log_file: {self._log}}}")
        self._http = urllib3.PoolManager(retries=False, timeout=60)
        self.child = Child(
            [
                program("prometheus"),
                f"--config.file={directory / 'config.yml'}",
                f"--storage.tsdb.path={directory / 'data'}",
                f"--web.listen-address=127.0.0.1:{self.port}",
                "--web.enable-remote-write-receiver",
            ]
        )
        self.child.wait_until(self._is_ready, "Prometheus to be ready")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()

    def write(self, series):
        """`series` are (name, labels, [(seconds, value)...]), each later than what is stored."""
        message = b"".join(_field(1, _series(*each)) for each in series)
        # Snappy allows one literal with a four-byte length, which spares a compressor.
        body = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        answer = self._http.request("POST", f"{self.url}/api/v1/write", body=body)
        assert answer.status == 204, answer.data

    @contextlib.contextmanager
    def stopped_at(self, moment):
        """Have `url` answer every query as of this time, so that samples don't grow old."""
        real = self.url

        def ask(call):
            url = f"{real}{call.path}{'&' if '?' in call.path else '?'}time={moment + 0.001}"
            answer = self._http.request(call.method, url, body=call.body, headers=_typed(call))
            return answer.status, answer.data

        with Web(ask) as web:
            self.url = web.url
            try:
                yield
            finally:
                self.url = real

    def query_count(self):
        return len(self._log.read_text().splitlines())

    def _is_ready(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return self._http.request("GET", f"{self.url}/-/ready").status == 200


def _typed(call):
    return {name: value for name, value in call.headers.items() if name == "content-type"}


def _series(name, labels, points):
    pairs = sorted({"__name__": name, **labels}.items())
    named = (_field(1, _field(1, key.encode()) + _field(2, text.encode())) for key, text in pairs)
    samples = (
        _field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(round(at * 1000)))
        for at, value in points
    )
    return b"".join((*named, *samples))


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
