"""Checks with E2B's Python SDK. The first argument names a function, which gets the others."""

import asyncio
import gzip
import hashlib
import io
import os
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FileType,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxQuery,
    SandboxState,
    TimeoutException,
    Volume,
)

URL = os.environ["E2B_API_URL"]
KEY = {"x-api-key": os.environ["E2B_API_KEY"]}
# It answers one request with the request's own head, and then echoes.
ECHO = r"""
import socket
with socket.create_server(("127.0.0.1", 8000)) as server:
    print("ready", flush=True)
    while client := server.accept()[0]:
        head = client.recv(9999)
        if b"upgrade" in head:
            client.sendall(b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
            head = client.recv(9999).upper()
        else:
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        client.sendall(head)
        client.close()
"""


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} with {text!r}")


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def sh(sandbox, script, **options):
    return sandbox.commands.run(script, **options).stdout.strip()


def clawk(*args):
    return subprocess.check_output([os.environ["CLAWK"], *args], text=True)


def listed(**query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=1), []
    while pages.has_next:
        found += [it.sandbox_id for it in pages.next_items()]
    return found


def start_echo(sandbox):
    sandbox.files.write("echo.py", ECHO)
    handle = sandbox.commands.run("python echo.py", background=True, timeout=0)
    next(iter(handle))
    handle.disconnect()


def visit(sandbox, port, **headers):
    return httpx.get(f"{URL}/a?b", headers={"host": sandbox.get_host(port), **headers}, timeout=60)


def commands(sandbox):
    script = "echo $(whoami) $PWD $A $B $E2B_SANDBOX_ID; sudo whoami"
    assert sh(sandbox, script, envs={"B": "own"}) == f"user /home/user 1 own {sandbox.sandbox_id}\nroot"
    assert sh(sandbox, "whoami; pwd", user="root", cwd="/tmp") == "root\n/tmp"
    assert len(sh(sandbox, "yes é | head -300000")) == 599_999
    with raises(CommandExitException, "code 3 and error:\nwhy"):
        sh(sandbox, "echo why >/dev/stderr; exit 3")
    with raises(InvalidArgumentException, "/nowhere"):
        sh(sandbox, "true", cwd="/nowhere")
    with raises(TimeoutException):
        sh(sandbox, "sleep 100", timeout=1)
    eventually(lambda: sandbox.commands.list() == [])

    cat = sandbox.commands.run("cat", background=True, stdin=True)
    cat.disconnect()
    assert [it.pid for it in sandbox.commands.list()] == [cat.pid]
    cat = sandbox.commands.connect(cat.pid)
    cat.send_stdin("one ")
    sandbox.commands.stream_input(cat.pid, ["two ", b"three"])
    cat.close_stdin()
    assert cat.wait().stdout == "one two three"
    sleep = sandbox.commands.run("sleep 100", background=True)
    assert (sleep.kill(), sleep.kill()) == (True, False)

    terminal, shown = sandbox.pty.create(PtySize(rows=10, cols=20)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"30 100" in b"".join(shown)


def files(sandbox):
    files = sandbox.files
    assert files.make_dir("w") and not files.make_dir("w")
    watch = files.watch_dir("w", recursive=True)
    assert files.write("w/a b/é.txt", "text", metadata={"kind": "note"}).path == "/home/user/w/a b/é.txt"
    assert ("a b/é.txt", "create") in [(it.name, it.type.value) for it in watch.get_new_events()]
    watch.stop()
    info = files.get_info("w/a b/é.txt")
    assert (info.size, info.owner, info.permissions, info.metadata) == (4, "user", "-rw-r--r--", {"kind": "note"})
    files.write_files([{"path": "w/empty", "data": ""}, {"path": "/opt/x", "data": b"\0\xff"}])
    assert (files.read("w/empty"), files.read("/opt/x", format="bytes")) == ("", b"\0\xff")
    odd = ["a\\b", 'q"x', "two\nlines", "100%"]
    assert [it.name for it in files.write_files([{"path": it, "data": "x"} for it in odd])] == odd
    with raises(InvalidArgumentException, "folder"):
        files.write("new/", "x")
    files.rename("w/a b", "w/c")
    found = [(it.name, it.type) for it in files.list("w", depth=2)]
    assert found == [("c", FileType.DIR), ("é.txt", FileType.FILE), ("empty", FileType.FILE)]
    files.remove("w")
    assert not files.exists("w")
    with raises(NotFoundException, "/home/user/w"):
        files.read("w")

    data = os.urandom(1 << 20) * 9
    for options in [{"gzip": True}, {"use_octet_stream": False}]:
        files.write("big", io.BytesIO(data), **options)
        assert sh(sandbox, "md5sum <big").startswith(hashlib.md5(data).hexdigest())
    assert files.read("big", format="bytes") == data

    upload, download = sandbox.upload_url("signed"), sandbox.download_url("signed")
    httpx.post(upload, files={"file": b"<script>"}).raise_for_status()
    broken = httpx.post(upload, content=gzip.compress(data)[:99_999], headers={"content-encoding": "gzip"})
    assert broken.status_code == 400
    reply = httpx.get(download)
    assert (reply.text, reply.headers["content-disposition"]) == ("<script>", "attachment")
    expired = sandbox.download_url("signed", use_signature_expiration=-10)
    for url in [expired, upload, download.replace("signed", "big")]:
        assert httpx.get(url).status_code == 401, url
    assert httpx.get(f"{URL}/files?path=big", headers={"e2b-sandbox-id": sandbox.sandbox_id}).status_code == 401


def ports(sandbox):
    start_echo(sandbox)
    token = {"e2b-traffic-access-token": sandbox.traffic_access_token}
    assert (visit(sandbox, 8000).status_code, visit(sandbox, 8001, **token).status_code) == (403, 502)
    head = visit(sandbox, 8000, **token).text
    assert head.startswith("GET /a?b HTTP/1.1") and "masked:8000" in head and "oken" not in head, head
    client = socket.create_connection(("127.0.0.1", urlsplit(URL).port))
    if URL.startswith("https"):
        client = ssl.create_default_context().wrap_socket(client, server_hostname="localhost")
    with client:
        lines = {"host": sandbox.get_host(8000), "connection": "upgrade", "upgrade": "echo", **token}
        client.sendall(("GET / HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in lines.items()) + "\r\n").encode())
        assert client.recv(9999).startswith(b"HTTP/1.1 101")
        client.sendall(b"hello")
        assert client.recv(9999) == b"HELLO"


def inside():
    network = {"allow_public_traffic": False, "mask_request_host": "masked:${PORT}"}
    with Sandbox.create(envs={"A": "1", "B": "2"}, network=network, timeout=1800) as sandbox:
        commands(sandbox)
        files(sandbox)
        ports(sandbox)
        eventually(sandbox.get_metrics)
        load = sandbox.get_metrics()[-1]
        assert load.cpu_count == 2 and 0 < load.mem_used < load.mem_total and 0 < load.disk_used < load.disk_total
        sleep = sandbox.commands.run("sleep 100", background=True)
    with raises(TimeoutException, "killed"):
        sleep.wait()
    assert not sandbox.is_running() and not sandbox.kill()


def lifecycle():
    pauses = {"on_timeout": "pause", "auto_resume": True}
    options = {"metadata": {"a b": "c&d=%20"}, "envs": {"A": "1"}, "timeout": 1800, "idempotency_key": "k" * 16}
    first = Sandbox.create(lifecycle=pauses, cpu_count=1, memory_mb=512, **options)
    assert Sandbox.create(**options).sandbox_id == first.sandbox_id
    assert (sh(first, "nproc"), first.get_info().memory_mb) == ("1", 512)
    start_echo(first)

    first.set_timeout(0)
    eventually(lambda: first.get_info().state == SandboxState.PAUSED)
    assert visit(first, 8000).status_code == 200
    first.set_timeout(1800)
    [fork] = first.fork(timeout=1800)
    memory = first.create_snapshot("ready")
    disk = first.create_snapshot(mode="filesystem")
    sh(first, "rm echo.py")
    assert first.pause() and not first.pause() and not first.is_running()

    restored = Sandbox.create("ready", timeout=1800)
    for clone in [fork, restored]:
        assert (visit(clone, 8000).status_code, sh(clone, "echo $A *")) == (200, "1 echo.py")
    ids = [it.sandbox_id for it in [restored, fork, first]]
    assert (listed(), listed(state=[SandboxState.PAUSED])) == (ids, ids[2:])
    assert listed(metadata=options["metadata"]) == ids[1:]
    assert [it["sandboxID"] for it in httpx.get(f"{URL}/sandboxes", headers=KEY).json()] == ids[:2]
    fork.kill()
    restored.set_timeout(0)

    with Sandbox.create(disk.snapshot_id) as booted:
        assert (booted.commands.list(), sh(booted, "ls")) == ([], "echo.py")
    assert len(Sandbox.connect(first.sandbox_id).commands.list()) == 1
    first.pause()
    first.set_paused_retention(1)
    assert [it.snapshot_id for it in Sandbox.list_snapshots().next_items()] == [disk.snapshot_id, memory.snapshot_id]
    assert [Sandbox.delete_snapshot(it) for it in ["ready", disk.snapshot_id, "ready"]] == [True, True, False]
    eventually(lambda: "e2b-" not in clawk("list"))
    with raises(NotFoundException):
        Sandbox.connect(first.sandbox_id)


def asynchronous(image):
    async def work():
        async with await AsyncSandbox.create(image, timeout=1800) as sandbox:
            changes = asyncio.Queue()
            watch = await sandbox.files.watch_dir("~", changes.put_nowait, timeout=0)
            await asyncio.gather(*(sandbox.files.write(f"{i}", f"{i}") for i in range(20)))
            assert int((await changes.get()).name) < 20
            await watch.stop()
            result = await sandbox.commands.run("id -un; cat 7 19")
            assert result.stdout == "user\n719", result

    with raises(Exception, "clawk image pull"):
        Sandbox.create(image)
    clawk("image", "pull", image)
    asyncio.run(work())


def limits():
    for wish, text in [
        ({"network": {"allow_out": ["evil.test"]}}, "--allow 'evil.test'"),
        ({"metadata": {"clawk.workspace": "/"}}, "--workspace"),
        ({"metadata": {"clawk.workspce": "repo"}}, "clawk.workspace"),
        ({"cpu_count": 4}, "--cpus"),
        ({"memory_mb": 8192}, "--memory"),
        ({"template": "/etc"}, "no image"),
        ({"template": "code-interpreter-v1"}, "not supported"),
        ({"volume_mounts": {"/data": "volume"}}, "not supported"),
    ]:
        with raises(Exception, text):
            Sandbox.create(**wish)
    with raises(Exception, "not supported"):
        Volume.create("data")
    with raises(AuthenticationException):
        Sandbox.create(api_key="e2b_00")
    assert "e2b-" not in clawk("list")

    script = "for it in good also evil; do curl -s $it.test >/dev/null && echo $it; done; true"
    with Sandbox.create(allow_internet_access=False, timeout=1800) as sandbox:
        assert sh(sandbox, f"{script}; ls {Path.cwd()} || true") == ""
        assert Path(os.environ["SSL_CERT_FILE"]).read_text().split()[3] in sh(sandbox, "cat $NODE_EXTRA_CA_CERTS")
        assert "user's key" not in sh(sandbox, "ssh-add -l || true")
        for network, reached in [
            ({}, "good\nalso"),
            ({"deny_out": ["good.test"]}, "also"),
            ({"deny_out": ["0.0.0.0/0"], "allow_out": ["good.test"]}, "good"),
        ]:
            sandbox.update_network(network)
            assert sh(sandbox, script) == reached
        with raises(Exception, "more than the server"):
            sandbox.update_network({"allow_out": ["0.0.0.0/0"]})
        assert sh(sandbox, script) == "good"


def workspace(limited):
    script = Path("run.sh")
    script.write_text("old")
    script.chmod(0o750)
    with Sandbox.create(metadata={"clawk.workspace": str(Path.cwd())}) as sandbox, script.open() as before:
        sandbox.files.write("workspace/run.sh", "new")
        # It was replaced as a whole, so no kill could have left half of it.
        assert (before.read(), script.read_text(), script.stat().st_mode & 0o777) == ("old", "new", 0o750)

    with Sandbox.create(metadata={"clawk.workspace": "repo", "clawk.isolated": "true"}, timeout=1800) as sandbox:
        sandbox.files.write("workspace/new.txt", "work")
        Sandbox.delete_snapshot(sandbox.create_snapshot().snapshot_id)
        sandbox.files.write("workspace/later.txt", "work")
        sandbox.pause()
        with raises(TimeoutException, "paused"):
            sh(sandbox, "true")
        assert "new.txt" in clawk("diff", sandbox.sandbox_id) and not Path("new.txt").exists()

        assert Sandbox.list(api_key=limited).next_items() == []
        assert not Sandbox.kill(sandbox.sandbox_id, api_key=limited)
        with raises(Exception, "more than the server"):
            Sandbox.create(metadata={"clawk.workspace": "repo"}, api_key=limited)
        with Sandbox.create(api_key="e2b_" + limited.encode().hex()), raises(Exception, "at most 1"):
            Sandbox.create(api_key=limited, retries=0)
    clawk("accept", sandbox.sandbox_id)
    assert Path("new.txt").read_text() == "work"
    assert list(Path(os.environ["CLAWK_HOME"], "agents").glob("*e2b-*")) == []


def leave():
    sandbox = Sandbox.create(timeout=1800)
    sandbox.commands.run("read line; echo got $line", background=True, stdin=True, timeout=0).disconnect()
    print(sandbox.sandbox_id)


def come_back(sandbox_id):
    with Sandbox.connect(sandbox_id) as sandbox:
        [process] = sandbox.commands.list()
        handle = sandbox.commands.connect(process.pid)
        handle.send_stdin("this\n")
        assert handle.wait().stdout == "got this\n"


def example():
    from deep_agent import solve
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    path = "/home/user/sum.py"
    calls = [
        ("write_file", {"file_path": path, "content": "print(sum(range(10)))"}),
        ("edit_file", {"file_path": path, "old_string": "10", "new_string": "101"}),
        ("execute", {"command": f"python3 {path}"}),
    ]

    class Scripted(BaseChatModel):
        """Makes the calls, and then repeats the last result."""

        _llm_type = property(lambda _: "scripted")

        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, **_):
            tools = [{"name": name, "args": args, "id": name} for name, args in calls[:1]]
            del calls[:1]
            message = AIMessage("" if tools else messages[-1].text, tool_calls=tools)
            return ChatResult(generations=[ChatGeneration(message=message)])

    answer = solve(Scripted(), "Add the numbers up to 100")
    assert answer.startswith("5050"), answer


globals()[sys.argv[1]](*sys.argv[2:])
