"""The commands as real processes, with Flower's SuperLink and SuperNodes on loopback."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

import silobench
from benchmarks.sites.link.superlink import SuperLink
from benchmarks.sites.link.supernode import SuperNode
from benchmarks.sites.study import Study, host_and_port, write_node_key
from silo_core.errors import InputError, MethodError
from tests.support import sites
from tests.support.command_line import output_of

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent
RECORDING = """
import sys
from benchmarks.cli.main import main
from benchmarks.sites.link.superlink import SuperLink

gate, record = SuperLink._gate, open("received.bin", "ab", buffering=0)

async def recording(self, scope, receive, send):
    async def recorded():
        record.write((event := await receive()).get("body", b""))
        return event
    record.write(repr(scope["headers"]).encode())
    await gate(self, scope, recorded, send)

SuperLink._gate = recording
sys.exit(main())
"""
"""The command line, with a copy of every byte that reaches the SuperLink."""


def other_app():
    """Write a Flower app whose ClientApp leaves a file behind as soon as it is imported."""
    Path("app").mkdir()
    Path("app/pyproject.toml").write_text(
        '[project]\nname = "other"\nversion = "1"\n[tool.flwr.app]\npublisher = "test"\n'
        'components = { serverapp = "server:app", clientapp = "client:app" }\n'
    )
    Path("app/client.py").write_text(
        f"from flwr.clientapp import ClientApp\nopen({str(Path('ran').absolute())!r}, 'w').close()\napp = ClientApp()\n"
    )
    Path("app/server.py").write_text(f"""
import time
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.2)
    (reply,) = grid.send_and_receive([Message(RecordDict(), nodes[0], "query")])
    open({str(Path("reply").absolute())!r}, "w").write(reply.error.reason)
""")


def flwr(commands, address, *words):
    Path("operator/flower").mkdir(parents=True, exist_ok=True)
    authority = Path("study/ca.crt").absolute()
    Path("operator/flower/config.toml").write_text(
        f'[superlink]\ndefault = "ours"\n[superlink.ours]\naddress = "{address}"\nroot-certificates = "{authority}"\n'
    )
    return commands.start("operator", *words, program=[PROGRAMS / "flwr"])


@pytest.mark.skipif(
    not (shutil.which("setpriv") and os.geteuid() == 0), reason="needs root and setpriv, to keep the accounts apart"
)
def test_three_sites_equal_the_simulation_through_two_kills_and_send_no_marked_string(tiny_encoder):
    table = sites.patients().assign(id=lambda own: [f"MARKEDID{row}" for row in own.index])
    table["text"] = [
        f"day {row} MARKEDTEXT {'good' if value > 0 else 'bad'}" for row, value in enumerate(table["lab3"])
    ]
    table["ward"] = "MARKEDWARD " + table["ward"]
    table["user"] = "MARKEDUSER " + table["site"] + (table.index % 2).astype(str)
    table["label"] = np.where(table.index % 9, table["label"], table["label"].str.upper())  # "ILL" is only in the rows
    sites.write_files(table)
    for file in ("b.csv", "all.csv"):
        Path(file).write_text(Path(file).read_text() + "MARKEDROW,MARKEDLABEL\n")
    names = ["local-linear", "fed-linear", "fed-linear-dp"]
    flags = ["--methods", ",".join(names), "--id-column", "id", "--feature-columns", "lab*,ward", "--refits", "0"]
    flags += ["--looks", "1", "--set", "fed-linear-dp.secret_seed=false"]
    flags += [word for name in names for word in ("--set", f"{name}.encoder=encoder")]
    sites.init("--classes", "ill,well", *flags, folder="centre/study", address=sites.free_address())
    for name in sites.NAMES:
        Path(name).mkdir(0o700)
        shutil.move(f"centre/study/{name}", name)
        shutil.move(f"{name}.csv", name)
        shutil.copytree(tiny_encoder, f"{name}/encoder")
        os.chown(name, 65534, 65534)
    # Without its capabilities, root is an ordinary account, to which the sites' folders do not belong.
    ordinary = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    assert b"Permission denied" in subprocess.run([*ordinary, "cat", "a/a.csv"], capture_output=True).stderr

    with sites.Commands() as commands:

        def coordinate():
            program = [*ordinary, sys.executable, "-c", RECORDING]
            return commands.start("centre", "sites", "run", "study", "--out", "run", program=program)

        def join(name, file=None):
            return commands.start(name, "sites", "join", name, "--data", file or f"{name}.csv")

        Path("c/wrong.csv").write_text(Path("c/c.csv").read_text().replace(",ill,", ",MARKEDLABEL,"))
        centre, joined, refused = coordinate(), {name: join(name) for name in "ab"}, join("c", "wrong.csv")
        assert refused.wait(240) == 2 and "MARKEDLABEL" in refused.terminal.read_text()
        joined["c"] = join("c")
        sites.wait_until(Path("b/b/state/8.sum").exists, centre, *joined.values())
        joined["b"].kill()
        joined["b"] = join("b")
        sites.wait_until(Path("b/b/state/11.sum").exists, centre, *joined.values())
        centre.kill()
        centre.wait()
        sites.succeed(coordinate(), *joined.values())

    Path("classes.toml").write_text('ill = "ill"\nwell = "well"\n')
    shutil.copytree(tiny_encoder, "encoder")
    output_of("run", "all.csv", "--out", "simulated", "--classes", "classes.toml", *flags)
    sites.assert_same_verdict("centre/run", "simulated", points=0.006)
    log = sites.log_of("b/b")
    assert [entry["exchange"] for entry in log] == list(range(len(log)))
    received = Path("centre/received.bin").read_bytes()
    assert len(received) > sum(entry["bytes"] for entry in log) and b'"real_sites"' in received
    assert silobench.Run("simulated").users["user"].str.contains("MARKEDUSER").all()
    files = [file for file in Path("centre").rglob("*") if file.is_file()]
    assert silobench.Run("centre/run").results["methods"][0]["options"]["encoder"] == "encoder"
    assert {"report.html", "terminal.txt", "received.bin"} <= {file.name for file in files}
    for file in files:
        assert not re.search(rb"(?i:MARKED[ITWURL])|\bWELL\b|\"ILL\"", file.read_bytes()), file


def test_no_site_runs_an_app_that_a_server_sends():
    address = sites.free_address()
    sites.init("--classes", "x,y", address=address)
    other_app()
    Path("server").mkdir()
    Path("a.pub").write_text(Study.read(Path("study"), of_a_site=False).keys["a"])
    host, port = host_and_port(address)
    tls = {"--ssl-ca-certfile": "ca.crt", "--ssl-certfile": "server.crt", "--ssl-keyfile": "server.key"}
    flags = [f"--host={host}", f"--port={port}", *(f"{flag}=../study/{file}" for flag, file in tls.items())]
    flags += ["--enable-supernode-auth", "--disable-runtime-dependency-installation"]
    with sites.Commands() as commands, SuperNode(Path("study/a"), address, 60) as node:
        server = commands.start("server", *flags, program=[PROGRAMS / "flower-superlink"])
        sites.wait_until(lambda: "Uvicorn running" in server.terminal.read_text(), server)
        sites.succeed(flwr(commands, address, "supernode", "register", "../a.pub"))
        node._connect()
        sites.succeed(flwr(commands, address, "run", "../app"))
        sites.wait_until(lambda: node.receive(0.5) or Path("reply").exists(), server)
    assert Path("reply").read_text() == "This site runs only its own study." and not Path("ran").exists()


@pytest.fixture
def listening():
    address = sites.free_address()
    study = Study.read(sites.init("--classes", "x,y", address=address), of_a_site=False)
    with SuperLink(Path("study"), study.keys, *host_and_port(address)):
        yield address


def test_the_coordinator_lets_nobody_start_a_run(listening):
    other_app()
    with sites.Commands() as commands:
        assert (submitting := flwr(commands, listening, "run", "../app")).wait(100) != 0
    assert re.search("403|starts no runs", submitting.terminal.read_text())
    with httpx.Client(
        base_url=f"https://{listening}", verify=ssl.create_default_context(cafile="study/ca.crt")
    ) as client:
        for path in (
            "/v1/control/start-run",
            "/v1/runtime/acquire-task",
            "/docs",
            "/v1/fleet/%2e%2e/control/start-run",
        ):
            assert client.post(path).status_code in (403, 404)
        assert (
            client.post("/v1/fleet/register-node", headers={"content-type": "application/protobuf"}).status_code == 401
        )


def test_a_connection_that_fails_names_its_cause(listening, monkeypatch, cli):
    def error_of(folder, address, kind=InputError):
        with pytest.raises(kind) as raised, SuperNode(Path(folder), address, 0) as node:
            node.receive()
        return str(raised.value)

    assert "`sites run` is not running there" in error_of("study/a", sites.free_address(), MethodError)
    assert "not for the host of" in error_of("study/a", listening.replace("127.0.0.1", "localhost"))
    sites.init("--classes", "x,y", folder="other", address=listening)
    assert "not the coordinator of this study" in error_of("other/a", listening)
    write_node_key(Path("study/b"))
    assert "does not accept the key" in error_of("study/b", listening)
    status, _, errors = cli("sites", "run", "other")
    assert status == 2 and "Cannot listen" in errors
    for skew, words in ((60, "ahead of"), (-600, "behind")):
        clock = type("Clock", (), {"time": lambda skew=skew: time.time() + skew, "monotonic": time.monotonic})
        monkeypatch.setattr("benchmarks.sites.link.supernode.time", clock)
        assert f"s {words} the coordinator's" in error_of("study/a", listening)


def test_a_coordinator_whose_sites_do_not_come_fails(cli):
    sites.init("--classes", "x,y", address=sites.free_address())
    status, _, errors = cli("sites", "run", "study", "--wait", "0")
    assert status == 3 and "'a', 'b' and 'c' did not join" in errors and not Path("runs").exists()


@pytest.mark.slow
def test_the_manuals_commands_lead_to_a_verdict_and_predictions():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/sites.md").read_text(encoding="utf-8"), re.DOTALL)
    script = "".join(blocks).replace("127.0.0.1:9092", sites.free_address()).replace(" examples/", f" {ROOT}/examples/")
    with sites.Commands() as commands:
        sites.succeed(commands.start(".", script, program=["bash", "-ec"]))
    assert (decision := silobench.Run("runs/study").decision)["difference"] > 0 and not decision["obstacle"]
    assert all(list(silobench.Run(f"study/{name}/run").decision["by_site"]) == [name] for name in ("north", "south"))
    assert set(pd.read_csv("predicted.csv")["prediction"]) <= {"no", "yes"}
