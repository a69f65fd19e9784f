"""Debian's rsyslog as a sink."""

import json
import shutil
import socket

import pytest
from support import ORIGIN_IP, wait_for
from support.sinks import assert_has_whole_log, paths_in

PORT = 6514


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex((ORIGIN_IP, PORT)) == 0


class Rsyslog:
    def __init__(self, home, authority, secure, name="siem.example.test"):
        self.home, self.output = home, home.write("received", "")
        pem = home.write("leaf.pem", authority.issue(name).read_bytes())
        driver = 'streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="anon"'
        self.config = home.write("rsyslog.conf", f"""
            global(maxMessageSize="128k" workDirectory="{home.work}"
                   defaultNetstreamDriverCAFile="{authority.path}"
                   defaultNetstreamDriverCertFile="{pem}" defaultNetstreamDriverKeyFile="{pem}")
            module(load="imtcp" {driver if secure else ""})
            input(type="imtcp" address="{ORIGIN_IP}" port="{PORT}")
            template(name="parts" type="string"
                     string="%syslogfacility% %timereported:::date-unixtimestamp% %msg%\\n")
            if $app-name == "keysluice" then
                action(type="omfile" file="{self.output}" template="parts")
        """)
        home.configure(audit={"sinks": [
            {"syslog": f"{'tls' if secure else 'tcp'}://siem.example.test:{PORT}"}]})

    def start(self):
        program = shutil.which("rsyslogd", path="/usr/sbin:/sbin")
        process = self.home.start(program, "-n", "-iNONE", "-f", self.config)
        wait_for(is_listening, "rsyslog to listen")
        return process

    @property
    def lines(self):
        return [line.split(" ", 2) for line in self.output.read_text().split("\n")[:-1]]

    @property
    def records(self):
        return [json.loads(message) for _, _, message in self.lines]


@pytest.mark.parametrize("secure", [False, True], ids=["tcp", "tls"])
def test_rsyslog_stopped_halfway_gets_every_record(secure, origin, authority, home, serve):
    rsyslog = Rsyslog(home, authority, secure)
    receiver = rsyslog.start()
    daemon = serve(allow="api.example.test")
    client = daemon.client()

    def send(part):
        for number in range(20):
            assert client.get(f"https://api.example.test/{part}/{number}").status == 200

    send("before")
    wait_for(lambda: "/before/0" in paths_in(rsyslog.records), "the first records")
    client.get("https://api.example.test/" + '"' * 4000)
    receiver.stop()
    send("during")
    daemon.process.wait_for_log("is failing")
    receiver = rsyslog.start()
    send("after")
    daemon.process.wait_for_log("works again")
    daemon.process.stop()
    receiver.stop()

    assert_has_whole_log(home, rsyslog.records)
    for facility, seconds, message in rsyslog.lines:
        assert (int(facility), int(seconds)) == (13, json.loads(message)["time"] // 1000)


def test_rsyslog_with_another_name_gets_nothing(origin, authority, home, serve):
    rsyslog = Rsyslog(home, authority, True, name="other.example.test")
    rsyslog.start()

    serve().process.wait_for_log("is failing")

    assert "hostname mismatch" in home.stderr()
    assert rsyslog.lines == []
