"""Runs a "wgsl" export in headless Chromium, which is driven over its DevTools pipe."""

import base64
import contextlib
import functools
import http.server
import json
import os
import select
import subprocess
import threading
from pathlib import Path

from exported.model import Model

ROOT = Path(__file__).resolve().parents[3]
CHROMIUM = [
    "chromium",
    "--headless",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which containers cannot set up; it loads only this repository's pages
    "--disable-dev-shm-usage",
    # Restrict network access to the test's own HTTP server.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TIMEOUT_SECONDS = 300

RUN_SCRIPT = """async (model, inputs) => {
  const types = {float32: Float32Array, int32: Int32Array, uint32: Uint32Array,
                 int64: BigInt64Array, uint64: BigUint64Array, int8: Int8Array, int16: Int16Array,
                 uint16: Uint16Array, float16: Uint16Array, bfloat16: Uint16Array};
  const arrays = inputs.map((text, i) => new (types[model.inputs[i].dtype] ?? Uint8Array)(
    Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer));
  return (await model.run(...arrays)).map(({buffer}) =>
    btoa(Array.from(new Uint8Array(buffer), (byte) => String.fromCharCode(byte)).join("")));
}"""


class ScriptError(Exception):
    pass


class FileRequestHandler(http.server.SimpleHTTPRequestHandler):
    """Serves each directory in `mounts` at its URL prefix, and the repository at other paths."""

    def __init__(self, mounts, *args):
        self.mounts = mounts
        super().__init__(*args, directory=ROOT)

    def translate_path(self, path):
        prefix, _, name = path.rpartition("/")
        return (
            super().translate_path(path)
            if prefix not in self.mounts
            else str(self.mounts[prefix] / name)
        )

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def open_browser(temp_directory):
    mounts = {}
    # Chromium reads commands from file descriptor 3, and writes replies to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *CHROMIUM]
    with (
        http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(FileRequestHandler, mounts)
        ) as server,
        (temp_directory / "chromium.log").open("w") as log,
        subprocess.Popen(
            [*command, f"--user-data-dir={temp_directory / 'profile'}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Browser(process, f"http://127.0.0.1:{server.server_port}", mounts)
        finally:
            process.terminate()
            server.shutdown()


class Browser:
    target = "wgsl"

    def __init__(self, process, origin, mounts):
        self.process, self.origin, self.mounts = process, origin, mounts
        self.receive_buffer, self.last_message_id = b"", 0
        self.page = self.open_page("/web/")
        self.page.evaluate("treadle = await import('/web/treadle.js')")

    def wait_for_message(self, predicate):
        while True:
            while b"\0" not in self.receive_buffer:
                readable = select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0]
                assert readable, f"Chromium did not reply within {TIMEOUT_SECONDS} s"
                chunk = os.read(self.process.stdout.fileno(), 1 << 20)
                assert chunk, "Chromium closed its DevTools pipe"
                self.receive_buffer += chunk
            text, _, self.receive_buffer = self.receive_buffer.partition(b"\0")
            if predicate(message := json.loads(text)):
                return message

    def send_command(self, method, session=None, **params):
        self.last_message_id += 1
        message = {"id": self.last_message_id, "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        reply = self.wait_for_message(lambda message: message.get("id") == self.last_message_id)
        assert "error" not in reply, reply
        return reply["result"]

    def open_page(self, path, init_script=""):
        """Opens `path` in a new tab. `init_script` runs before the page's scripts."""
        tab = self.send_command("Target.createTarget", url="about:blank")
        session = self.send_command("Target.attachToTarget", flatten=True, **tab)["sessionId"]
        self.send_command("Page.enable", session)
        self.send_command("Page.addScriptToEvaluateOnNewDocument", session, source=init_script)
        self.send_command("Page.navigate", session, url=self.origin + path)
        page = Page(self, session)
        page.wait_until("document.readyState === 'complete'")
        return page

    def load(self, directory):
        return BrowserModel(directory, self)


class Page:
    def __init__(self, browser, session):
        self.send_command = lambda method, **params: browser.send_command(method, session, **params)

    def evaluate(self, expression):
        reply = self.send_command(
            "Runtime.evaluate",
            expression=f"(async () => JSON.stringify(({expression}) ?? null))()",
            awaitPromise=True,
        )
        if "exceptionDetails" not in reply:
            return json.loads(reply["result"]["value"])
        message = reply["result"]["description"]
        raise IndexError(message) if message.startswith("RangeError") else ScriptError(message)

    def wait_until(self, condition):
        self.evaluate(f"""await new Promise(function poll(resolve) {{
          ({condition}) ? resolve() : setTimeout(poll, 20, resolve);
        }})""")


class BrowserModel(Model):
    """Wraps the page's global `model`. Valid until the next model is loaded."""

    def __init__(self, directory, browser):
        super().__init__(directory)
        self.page = browser.page
        path = f"/exports/{len(browser.mounts)}"
        browser.mounts[path] = directory
        self.page.evaluate(f"globalThis.model?.destroy(), model = await treadle.load('{path}')")

    def run(self, inputs):
        encoded_inputs = json.dumps([base64.b64encode(data).decode() for data in inputs])
        return map(
            base64.b64decode, self.page.evaluate(f"await ({RUN_SCRIPT})(model, {encoded_inputs})")
        )
