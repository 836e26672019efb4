"""The servers and programs that benches/run has made ready, and jobs for them."""

import atexit
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

KREPLAY, KIT, BROKERS = (os.environ[name] for name in ("KREPLAY", "KIT", "KREPLAY_TEST_KAFKA"))
PEERS, STACK = Path(os.environ["PEERS"]), Path(os.environ["KREPLAY_STACK"])
WORK = Path(tempfile.mkdtemp(dir=STACK))
atexit.register(shutil.rmtree, WORK)
os.environ["KREPLAY_STATE"] = f"sqlite://{WORK}/state.db"

Tables = dict[str, Any]


def kafka_tool(name: str) -> list[str]:
    return ["java", "-cp", f"{os.environ['KREPLAY_TEST_KAFKA_JARS']}/*", f"org.apache.kafka.tools.{name}", "--bootstrap-server", BROKERS]


def start(*command: object, stderr: int | None = None) -> subprocess.Popen[str]:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=stderr, text=True)
    atexit.register(process.kill)
    return process


def serve(*arguments: object) -> str:
    """Starts one of the kit's servers, and returns its address."""
    return next(start(KIT, *arguments).stdout or iter([""])).strip()


def start_nginx() -> tuple[str, Path]:
    """An HTTP server whose handler is empty. Its log, which it writes in large pieces, has each request's key."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folders = " ".join(f"{name}_temp_path {WORK};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (WORK / "nginx.conf").write_text(f"""daemon off; master_process off; pid {WORK}/nginx.pid; events {{}}
        http {{ {folders} keepalive_requests 100000000; log_format keys $http_idempotency_key;
                access_log {WORK}/keys keys buffer=1m flush=200ms; server {{ listen 127.0.0.1:{port}; return 204; }} }}""")
    start("nginx", "-e", "stderr", "-c", WORK / "nginx.conf")
    time.sleep(1)
    return f"http://127.0.0.1:{port}/", WORK / "keys"


def as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {as_toml(part)}" for key, part in value.items() if part is not None) + " }"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def job(topic: str, *changes: Tables) -> Path:
    """Writes a job for the incident's window at full speed. Each change adds keys to its tables."""
    tables: Tables = {"source": {"brokers": BROKERS, "topic": topic}, "limit": {"rate": "unlimited"},
                      "window": {"from": "2023-05-12T14:00:00+08:00", "to": "2023-05-12T15:30:00+08:00"}}
    for change in changes:
        tables |= {name: tables.get(name, {}) | keys for name, keys in change.items()}
    with tempfile.NamedTemporaryFile("w", suffix=".toml", dir=WORK, delete=False) as file:
        file.write('name = "bench"\n' + "".join(f"{name} = {as_toml(keys)}\n" for name, keys in tables.items()))
    return Path(file.name)


def run(path: Path, *flags: object) -> list[object]:
    return [KREPLAY, "run", path, "--yes", "--json", *flags]
