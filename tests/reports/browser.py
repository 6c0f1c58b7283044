"""Headless Chromium, driven over its DevTools pipe: no driver, no port and no network."""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess

from tests.support.waiting import eventually

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars "
    "--remote-debugging-pipe"
)
_NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND"
# Chromium reads its commands from descriptor 3 and answers on 4.
_REWIRED = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
_PATIENCE_SECONDS = 120


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


class Browser:
    def __init__(self, program, profile_directory):
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        flags = [*_FLAGS.split(), _NO_LOOKUPS, *as_root, f"--user-data-dir={profile_directory}"]
        self._process = subprocess.Popen(
            ["sh", "-c", _REWIRED, "sh", program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._ids, self._unread, self._events, self._session = itertools.count(1), b"", [], {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")

    def close(self):
        """Chromium ends when its pipe does."""
        self._process.stdin.close()
        self._process.wait(_PATIENCE_SECONDS)
        self._process.stdout.close()

    def open(self, path, *, width=1200, height=900, scheme="light", media=""):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._call("Emulation.setEmulatedMedia", media=media, features=features)
        self._call("Emulation.setFocusEmulationEnabled", enabled=True)
        self._events.clear()
        self._load("Page.navigate", url=path.as_uri())

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map(each => each.innerText)")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def fill(self, selector, text):
        field = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{field}.focus(), {field}.select()")
        self._call("Input.insertText", text=text)

    def press(self, key, *, shift=False):
        code, text = {"Tab": (9, ""), "Enter": (13, "\r")}[key]
        event = {"key": key, "windowsVirtualKeyCode": code, "modifiers": 8 * shift}
        self._call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self._call("Input.dispatchKeyEvent", type="keyUp", **event)

    def reload(self):
        self._load("Page.reload")

    def _load(self, method, **params):
        """Mark the old document first, since it may have the same address as the new one."""
        self.evaluate("window.stale = true")
        self._call(method, **params)
        loaded = "!window.stale && document.readyState == 'complete'"
        eventually(lambda: self.evaluate(loaded), "the page to load")

    def pdf(self, inches):
        size = dict(zip(("paperWidth", "paperHeight"), inches, strict=True))
        return base64.b64decode(self._call("Page.printToPDF", **size)["data"])

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def requests(self):
        sent = (each for each in self._events if each["method"] == "Network.requestWillBeSent")
        return [each["params"]["request"]["url"] for each in sent]

    def errors(self):
        """Exceptions, and what the browser itself logged, such as a blocked script."""
        kinds = ("Runtime.exceptionThrown", "Log.entryAdded")
        return [each["params"] for each in self._events if each["method"] in kinds]

    def _call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._read()).get("id") != request["id"]:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _read(self):
        while b"\0" not in self._unread:
            ready = select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0]
            chunk = self._process.stdout.read(1 << 20) if ready else b""
            if not chunk:
                raise RuntimeError("Chromium ended, or stopped answering")
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
