"""The real Codex over a slow link, with ferrodex and without it."""

import base64
import json
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from harness import KB, MB, PATH, PORTS, Row, log, server
from slow_link import FAR, NEAR, ROUND_TRIP_MS, SlowLink
from targets import AIOHTTP, CERTIFICATE, CODEX, FERRODEX

PORT = 17443
BACKEND = f"https://{FAR}:{PORT}/backend-api/codex"
MODEL = "gpt-5.5"
ROUNDS = 15
# How long a person takes to type the next message, at the least.
PAUSE_SECONDS = 1
# Codex asks about its account at an address that bypasses the link.
CODEX_CONFIG = f"""
check_for_update_on_startup = false
cli_auth_credentials_store = "file"
chatgpt_base_url = "https://{NEAR}:{PORT}/backend-api/"
analytics.enabled = false
feedback.enabled = false
otel.exporter = "none"
otel.metrics_exporter = "none"
otel.trace_exporter = "none"
features.apps = false
features.plugins = false
"""


def source_text() -> str:
    """A megabyte of this project's own code."""
    files = sorted((Path(__file__).resolve().parent.parent / "crates").glob("*/src/**/*.rs"))
    return "".join(file.read_text() for file in files)[:MB]


def dummy_login() -> Row:
    claims = {"exp": 4102444800, "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "a"}}
    parts = [
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({"alg": "none"}, claims)
    ]
    token = ".".join([*parts, "sig"])
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "a"}
    return {"auth_mode": "chatgpt", "last_refresh": "2099-01-01T00:00:00Z", "tokens": tokens}


def codex_binary() -> Path:
    return next(CODEX.path.glob("node_modules/@openai/codex-*/vendor/*/*/codex"))


def write_model_list() -> Path:
    """The backend lists the model as Codex knows it. Otherwise Codex would send other tools through ferrodex."""
    with tempfile.TemporaryDirectory(dir=CODEX.path) as home:
        bundled = subprocess.check_output([codex_binary(), "debug", "models", "--bundled"], env={"HOME": home})
    models = [model for model in json.loads(bundled)["models"] if model["slug"] == MODEL]
    file = CODEX.path / "models.json"
    file.write_text(json.dumps({"models": models}))
    return file


class CodexThread:
    """One thread in Codex's app server, which is what its own interfaces run."""

    def __init__(self, process: "subprocess.Popen[str]", link: SlowLink, model: str, home: Path) -> None:
        assert process.stdin and process.stdout
        self.input, self.output, self.link, self.home = process.stdin, process.stdout, link, home
        self.call("initialize", {"clientInfo": {"name": "codex_cli_rs", "version": CODEX.version}})
        self.id = self.call("thread/start", {"model": model})["thread"]["id"]

    def wait_for(self, member: str, value: str) -> Row:
        for line in self.output:
            # Parsing the long lines that echo a prompt would add to the time that is measured.
            if value in line[:200] and (message := json.loads(line)).get(member) == value:
                return dict(message)
            if line.startswith('{"method":"error"'):
                raise SystemExit(f"Codex failed: {line[:1000]}")
        raise SystemExit("Codex has ended")

    def call(self, method: str, parameters: Row) -> Row:
        print(json.dumps({"id": method, "method": method, "params": parameters}), file=self.input, flush=True)
        return dict(self.wait_for("id", method)["result"])

    def turn(self, text: str, least_received: int) -> Row:
        time.sleep(PAUSE_SECONDS)
        began, bytes_before = time.monotonic(), self.link.up.bytes
        self.call("turn/start", {"threadId": self.id, "input": [{"type": "text", "text": text}]})
        received = int(self.wait_for("method", "item/agentMessage/delta")["params"]["delta"])
        first_ms, uploaded = 1000 * (time.monotonic() - began), self.link.up.bytes - bytes_before
        self.wait_for("method", "turn/completed")
        if received < least_received:
            raise SystemExit(f"the backend got only {received} bytes")
        return {"first_ms": first_ms, "uploaded_kb": uploaded / KB}

    def logged_first_output_ms(self) -> float:
        """From when the last turn reached ferrodex. That leaves out what Codex does first, which is more at its start."""
        env = {"HOME": self.home, "FERRODEX_HOME": self.home}
        rows = json.loads(subprocess.check_output([FERRODEX.path, "logs", "--json"], env=env))
        return float(rows[-1]["firstOutputMs"])


@contextmanager
def codex_thread(link: SlowLink, model: str, through_ferrodex: bool) -> Iterator[CodexThread]:
    with ExitStack() as stack:
        # Codex refuses to set itself up in the system's temporary folder.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=CODEX.path)))
        env = {"HOME": str(home), "PATH": PATH, "SSL_CERT_FILE": str(CERTIFICATE)}
        base_url = BACKEND
        if through_ferrodex:
            providers = {
                "openai": {"adapter": "openai-responses", "authMode": "forward", "baseUrl": BACKEND},
                "p": {
                    "adapter": "openai-chat",
                    "baseUrl": f"https://{FAR}:{PORT}/v1",
                    "models": ["m"],
                    "liveModels": False,
                },
            }
            (home / "config.json").write_text(json.dumps({"providers": providers, "modelFacts": False}))
            port = next(PORTS)
            stack.enter_context(
                server([FERRODEX.path, "serve", "--port", port], env | {"FERRODEX_HOME": str(home)}, port)
            )
            base_url = f"http://127.0.0.1:{port}/v1"
        (home / ".codex").mkdir()
        (home / ".codex/auth.json").write_text(json.dumps(dummy_login()))
        (home / ".codex/config.toml").write_text(f'openai_base_url = "{base_url}"{CODEX_CONFIG}')
        command = [str(codex_binary()), "app-server"]
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        process = subprocess.Popen(command, env=env, cwd=home, stdin=pipe, stdout=pipe, stderr=nowhere, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        yield CodexThread(process, link, model, home)


def measure() -> Iterator[Row]:
    link, history = SlowLink(PORT), source_text()
    samples: dict[tuple[str, str], list[Row]] = defaultdict(list)
    script = Path(__file__).with_name("link_backend.py")
    backend = [AIOHTTP.path / "bin/python", "-B", script, NEAR, PORT, CERTIFICATE, write_model_list()]
    with subprocess.Popen([str(word) for word in backend], stdout=subprocess.PIPE) as process, ExitStack() as stack:
        stack.callback(process.kill)
        assert process.stdout
        process.stdout.readline()
        for number in range(ROUNDS):
            log("link, round", number + 1)
            for name in ("codex", "ferrodex"):
                with codex_thread(link, MODEL, through_ferrodex=name == "ferrodex") as thread:
                    samples["link/first", name].append(thread.turn(history, MB))
                    samples["link/continuation", name].append(thread.turn("Go on.", 1))
                    thread.turn("Go on. Then hang up.", 1)
                    samples["link/reconnect", name].append(thread.turn("Go on.", MB))
            with codex_thread(link, "p/m", through_ferrodex=True) as thread:
                for workload in ("link/routed-first", "link/routed-second"):
                    turn = thread.turn("Go on.", 1) | {"from_arrival_ms": thread.logged_first_output_ms()}
                    samples[workload, "ferrodex"].append(turn)
    for (workload, name), turns in samples.items():
        medians = {figure: median(turn[figure] for turn in turns) for figure in turns[0]}
        yield {"workload": workload, "mode": "passthrough", "target": name, "round_trip": ROUND_TRIP_MS, **medians}
