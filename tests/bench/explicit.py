"""Explicit proxies, reached through CONNECT. h2load cannot, so curl is the client."""

import json

from . import load, peers
from .lab import GIB, HOST, KEY, MIB, ORIGIN_IP, SIZES, check
from .measures import added_latency, cpu_of, started
from .proxies import LOOPBACK, Proxy
from .report import Row, version


class Explicit(Proxy):
    @classmethod
    def takes_part_in(cls, measure):
        return measure == "connect"


class Mitmproxy(Explicit):
    """An addon does the job, at less cost than its options for headers and logging."""

    name = "mitmproxy"
    address = (LOOPBACK, 8445)
    url = "http://%s:%d" % address
    fetch = peers.mitmproxy

    @staticmethod
    def version():
        return version(peers.MITMDUMP, "--version")

    def start(self):
        (self.directory / "job.py").write_text(f"""if True:
            log = open("access.log", "w")

            def requestheaders(flow):
                if flow.request.host != "{HOST}":
                    return flow.kill()
                flow.request.headers["Authorization"] = "Bearer {KEY}"

            def response(flow):
                print(flow.request.method, flow.request.url, flow.response.status_code, file=log)

            def done():
                log.close()
            """)
        settings = ("confdir=.", f"ssl_verify_upstream_trusted_ca={self.lab.authority.path}",
                    "stream_large_bodies=1m", "connection_strategy=lazy", "upstream_cert=false")
        return self.launch([peers.MITMDUMP, "--quiet", "--scripts=job.py",
                            "--mode=regular@%s:%d" % self.address,
                            f"--certs=*={self.lab.certificate}",
                            *(f"--set={setting}" for setting in settings)])

    def log_files(self):
        return [self.directory / "access.log"]


class SandboxRuntime(Explicit):
    """Its proxy alone, without the two socat processes that lead a sandbox to it."""

    name = "sandbox-runtime"
    fetch = peers.sandbox_runtime
    version = peers.sandbox_runtime_version

    def start(self):
        config = {
            "network": {"allowedDomains": [HOST, f"{ORIGIN_IP}:443"], "deniedDomains": [],
                        "tlsTerminate": {}},
            "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
            "credentials": {"envVars": [{"name": "BENCH_KEY", "mode": "mask"}]}}
        (self.directory / "job.mjs").write_text(f"""
            import {{ SandboxManager as manager }} from "{peers.RUNTIME.as_uri()}/dist/index.js";

            await manager.initialize({json.dumps(config)});
            process.on("SIGTERM", () => manager.reset().then(() => process.exit()));
            console.log(JSON.stringify([
                `http://srt:${{manager.getProxyAuthToken()}}@{LOOPBACK}:${{manager.getProxyPort()}}`,
                manager.getMitmCA().certPath,
                manager.getSentinelRegistry().register("BENCH_KEY", "{KEY}", ["{HOST}"]),
            ]));
            setInterval(() => {{}}, 1e6);""")
        return self.launch([peers.node(), "job.mjs"], {
            "HOME": str(self.directory), "TMPDIR": str(self.lab.memory),
            "NODE_EXTRA_CA_CERTS": str(self.lab.authority.path)})

    def is_ready(self):
        said = self.service.stdout.read_text()
        if said.endswith("\n"):
            self.url, self.ca_file, self.credential = json.loads(said)
        return said.endswith("\n")

    def logged(self):
        return self.requests  # It has no log of requests.


def connect(lab, kinds, rounds=5):
    """CPU, latency and memory through CONNECT, against mitmproxy and sandbox-runtime"""
    def requests(proxy):
        load.curl(proxy, "/small", 1500, "-Z", "--parallel-immediate", "--parallel-max", "8")

    def connections(proxy):
        before = load.connections_accepted()
        load.curl(proxy, "/small", 100, "--no-sessionid", "-H", "Connection: close")
        check(load.connections_accepted() - before >= 100, f"{proxy.name} kept connections open")

    def download(proxy):
        load.curl(proxy, "/large", 2)

    def latencies(proxy, count):
        return load.curl(proxy, "/small", count)

    with lab.naming_origin(), started(lab, kinds) as proxies:
        memory = {proxy.name: [proxy.service.resident() / MIB] for proxy in proxies}
        figures = [
            ("CPU a request", "µs", cpu_of(proxies, rounds, requests, 1e6 / 1500)),
            ("CPU a new TLS connection", "µs", cpu_of(proxies, rounds, connections, 1e6 / 100)),
            ("CPU a GiB of text", "s",
             cpu_of(proxies, rounds, download, GIB / 2 / SIZES["/large"])),
            ("added latency, p50", "µs", added_latency(lab, proxies, rounds, 400, latencies)[50]),
            ("memory before any request", "MiB", memory)]
    return [Row(f"Through CONNECT: {title}", unit, samples) for title, unit, samples in figures]
