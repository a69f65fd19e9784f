"""The recipes in contrib/ for bubblewrap and Podman, with the real programs."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from support import KEY, isolation
from support.guests import last_event, namespace_owner

CONTRIB = Path(__file__).resolve().parents[2] / "contrib"
CALL = """
    curl -fsS -o /dev/null -H "Authorization: Bearer $BILLING_KEY" https://api.example.test/me
    curl -so /dev/null -w '%{http_code} ' https://other.example.test/
    echo "${OUTSIDE_KEY-unset}"
"""
SYSTEM = ["--ro-bind", "/usr", "/usr", "--dev", "/dev", "--proc", "/proc",
          *(word for name in ("bin", "lib", "lib64") for word in ("--symlink", f"usr/{name}",
                                                                  f"/{name}"))]


@pytest.fixture
def user():
    return namespace_owner()


@pytest.fixture(autouse=True)
def daemon(home, origin, serve):
    policy = {"allow": [{"host": "api.example.test", "credential": "billing", "programs": "curl"}]}
    home.configure(sandboxes={"ci": {"policy": str(home.write("ci.yaml", policy))}})
    home.env["OUTSIDE_KEY"] = "sk-outside"
    return serve()


def assert_called(home, origin, output):
    assert output == "403 unset\n"
    assert origin.last.headers["authorization"] == f"Bearer {KEY}"
    record = home.record(path="/me")
    assert (record["sandbox"], record["unmapped.program"]) == ("ci", "/usr/bin/curl")


@pytest.fixture
def bwrap(home):
    script = shutil.copy(CONTRIB / "bubblewrap/keysluice-bwrap", home.work)
    return lambda *words, **options: home.execute(script, "ci", *SYSTEM, *words, **options)


def test_bubblewrap(bwrap, home, origin):
    result = bwrap("--", "sh", "-c", CALL + "read -r status; exit $status", input="7\n", status=7)

    assert_called(home, origin, result.stdout)
    assert "as it ended" in last_event(home, "detach")


def test_bubblewrap_does_not_start_what_cannot_be_attached(bwrap):
    result = bwrap("--share-net", "--", "echo", "started", status=128 + signal.SIGKILL)

    assert result.stdout == "" and "own network namespace" in result.stderr


class Podman:
    """Podman with its state in the test's home, and a root file system of the host's /usr."""

    def __init__(self, home):
        self.home = home
        self.state = home.root / "run"
        self.state.mkdir(mode=0o700)
        root = home.work / "rootfs"
        (root / "usr").mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        variables = home.run("env", "ci", "--via", "transparent", "--format", "dotenv", "--ca-dir",
                             "ca", "--ca-mount", "/run/keysluice").stdout
        self.container = ["--network=none", "--env-file", home.write("ci.env", variables),
                          "-v", "./ca:/run/keysluice:ro", "-v", "/usr:/usr:ro",
                          "--ulimit=host", "--rootfs", root]

    def __call__(self, *words, **options):
        return self.home.execute(
            "podman", f"--root={self.home.root}/storage", f"--runroot={self.state}/storage",
            f"--tmpdir={self.state}/tmp", "--storage-driver=vfs", "--cgroup-manager=cgroupfs",
            "--events-backend=none", "--runtime=runc", *words,
            env={"XDG_RUNTIME_DIR": self.state}, **options)

    def hooks(self, sandbox):
        hook = json.loads((CONTRIB / "podman/keysluice.json").read_text())
        hook["hook"].update(
            path=shutil.copy(CONTRIB / "podman/keysluice-hook", self.home.work),
            args=[hook["hook"]["args"][0], sandbox],
            env=[f"{name}={self.home.env[name]}" for name in ("KEYSLUICE_HOME", "PATH")])
        return f"--hooks-dir={self.home.write('hooks/keysluice.json', hook).parent}"

    def close(self):
        """Rootless Podman leaves a process behind, to hold its user namespace."""
        self("rm", "--all", "--force", "--time=0")
        for path in self.state.glob("**/pause.pid"):
            os.kill(int(path.read_text()), signal.SIGKILL)


@pytest.fixture
def podman(home, daemon, scratch, cleanup):
    if not isolation.can_switch_user():
        pytest.skip("giving Podman a range of user IDs needs a real root")
    for name in ("subuid", "subgid"):
        (scratch / "etc" / name).write_text("tester:200000:65536\n")
        isolation.mount(scratch / "etc" / name, f"/etc/{name}", flags=isolation.MS_BIND)
    podman = Podman(home)
    cleanup.callback(podman.close)
    return podman


def test_podman_attached_by_hand(podman, home, origin):
    podman("run", "--detach", "--name=job", "--user=1000", *podman.container, "sleep", "300")
    podman("exec", "job", "curl", "-s", "https://api.example.test/", status=6)

    home.run("attach", "ci", "--pid", podman("inspect", "-f", "{{.State.Pid}}", "job").stdout)

    assert_called(home, origin, podman("exec", "job", "sh", "-c", CALL).stdout)
    podman("kill", "job")
    assert "as it ended" in last_event(home, "detach")


def test_podman_attached_by_the_hook(podman, home, origin):
    result = podman(podman.hooks("ci"), "run", "--rm", *podman.container, "sh", "-c", CALL)

    assert_called(home, origin, result.stdout)
    assert "as it ended" in last_event(home, "detach")


def test_podman_does_not_start_what_the_hook_cannot_attach(podman):
    result = podman(podman.hooks("missing"), "run", "--rm", *podman.container, "echo", "started",
                    status=None)

    assert result.returncode != 0 and result.stdout == ""
    assert "no sandbox named missing" in result.stderr
