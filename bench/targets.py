"""The proxies under test. A target must answer `GET /healthz`, with any status, and route model `p/m` to the mock."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

CACHE = Path(os.environ.get("RIG_CACHE") or Path.home() / ".cache/ferrodex-rig").resolve()
CERTIFICATE = CACHE / "mock.pem"
MODES = ("translate", "passthrough")
MOCK_PORT = 18000
MOCK = f"http://127.0.0.1:{MOCK_PORT}"
MOCK_TLS = f"https://127.0.0.1:{MOCK_PORT - 1}"

# The arguments and the environment.
Command = tuple[list[object], dict[str, object]]


@dataclass
class Launch:
    installed: Path
    home: Path
    port: int
    mode: str
    provider: dict[str, object]
    config: dict[str, object]

    def write_config(self, provider: dict[str, object], **top: object) -> None:
        adapter = "openai-chat" if self.mode == "translate" else "openai-responses"
        provider = {"adapter": adapter, "baseUrl": f"{MOCK}/v1", "apiKey": "k"} | provider | self.provider
        config = {"defaultProvider": "p", "providers": {"p": provider}, **top, **self.config}
        (self.home / "config.json").write_text(json.dumps(config))


@dataclass
class Package:
    name: str
    version: str
    # A shell command, run in an empty directory. Prebuilt packages only.
    install: str = field(default="", kw_only=True)
    binary: Path | None = field(default=None, kw_only=True)

    @property
    def path(self) -> Path:
        return self.binary or CACHE / f"{self.name}-{self.version}"


@dataclass
class Target(Package):
    launch: Callable[[Launch], Command]
    modes: tuple[str, ...] = MODES


def ferrodex(at: Launch) -> Command:
    at.write_config({"quirks": ["openai-backed"]} if at.mode == "passthrough" else {})
    return [at.installed, "serve", "--port", at.port], {"FERRODEX_HOME": at.home, "SSL_CERT_FILE": CERTIFICATE}


def opencodex(at: Launch) -> Command:
    # No model discovery and no edits to client apps. It checks for updates only on a terminal.
    at.write_config(
        {"allowPrivateNetwork": True, "liveModels": False, "models": ["m"]},
        port=at.port,
        clientIntegrations={"codex": False, "grok": False, "claude-desktop": False},
        claudeCode={"enabled": False},
        codexShimAutoRestore=False,
        syncResumeHistory=False,
    )
    bun = min(at.installed.glob("node_modules/@oven/bun-*/bin/bun"), key=lambda path: len(str(path)))
    cli = at.installed / "node_modules/@bitkyc08/opencodex/src/cli/index.ts"
    # Bun's transpiler cache outlives the scratch home, as it would outlive a user's restart.
    env: dict[str, object] = {"OPENCODEX_HOME": at.home, "BUN_RUNTIME_TRANSPILER_CACHE_PATH": CACHE / "bun-cache"}
    return [bun, cli, "start", "--port", at.port], env


def codex_relay(at: Launch) -> Command:
    return [at.installed / "bin/codex-relay", "--port", at.port, "--upstream", f"{MOCK}/v1", "--api-key", "k"], {}


def nginx(at: Launch) -> Command:
    temp = " ".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (at.home / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{ worker_connections 2048; }}
        http {{
            access_log off; {temp}
            client_max_body_size 0; client_body_buffer_size 64k;
            proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 16k; proxy_buffers 4 16k;
            proxy_http_version 1.1; proxy_set_header Connection "";
            upstream mock {{ server 127.0.0.1:{MOCK_PORT}; keepalive 16; }}
            server {{ listen 127.0.0.1:{at.port}; location / {{ proxy_pass http://mock; }} }}
        }}""")
    return [at.installed / "usr/sbin/nginx", "-p", at.home, "-c", at.home / "nginx.conf", "-e", "stderr"], {}


WHEEL = (
    f"'{sys.executable}' -m venv --without-pip . && "
    f"'{sys.executable}' -m pip --python bin/python install -q --only-binary :all:"
)
NPM = "npm install --prefix . --silent --ignore-scripts --no-audit --no-fund"
CODEX = Package("codex", "0.177.3", install=NPM + " @openai/codex@{version}")
AIOHTTP = Package("aiohttp", "3.14.5", install=WHEEL + " aiohttp=={version}")
FERRODEX = Target("ferrodex", "local", ferrodex)
# An earlier build to compare with, if `run.py` is given one.
BASELINE = Target("baseline", "local", ferrodex)
NGINX = Target(
    "nginx", "debian", nginx, install="apt-get download -qq nginx && dpkg-deb -x nginx_*.deb . && rm nginx_*.deb"
)
TARGETS = [
    NGINX,
    FERRODEX,
    Target(
        "opencodex",
        "2.63.0",
        opencodex,
        install=NPM + " @bitkyc08/opencodex@{version}",
    ),
    Target("codex-relay", "0.5.8", codex_relay, install=WHEEL + " codex-relay=={version}", modes=("translate",)),
]
