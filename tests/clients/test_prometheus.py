"""Prometheus' own linter, on a page that has every metric."""

import subprocess

from support import wait_for
from support.metrics import LISTEN, fetch, requests, scrape

from .conftest import INSTALLED


def test_promtool_accepts_the_metrics(origin, home, serve):
    home.configure(listen=LISTEN, audit={"sinks": {"otlp": "https://siem.example.test"}})
    client = serve(allow="api.example.test").client()
    client.get("https://api.example.test/")
    client.get("https://other.example.test/")
    wait_for(lambda: requests("default", "denied", "host-not-allowed") in scrape(), "the denial")
    wait_for(lambda: scrape().get('sink_up{sink="otlp:siem.example.test"}'), "a delivery")

    result = subprocess.run([INSTALLED / "promtool/usr/bin/promtool", "check", "metrics"],
                            input=fetch("/metrics")[1], capture_output=True, text=True)

    assert (result.returncode, result.stdout + result.stderr) == (0, "")
