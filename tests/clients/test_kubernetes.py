"""contrib/kubernetes, built by kubectl. keysluice runs with the command, variables and files that
the manifests give it, under a directory that stands for the container's root."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
KUBECTL = ROOT / "build/clients/kubectl/bin/kubectl"


def build(name):
    if not KUBECTL.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs kubectl, which comes from conda-forge: install micromamba")
    text = subprocess.check_output([KUBECTL, "kustomize", ROOT / "contrib/kubernetes" / name])
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(text)}


class Container:
    def __init__(self, home, objects, pod, root):
        self.home, self.root = home, home.work / root
        self.spec, = (one for one in pod["containers"] + pod.get("initContainers", [])
                      if one["name"] == "keysluice")
        self.env = {one["name"]: f"{self.root}{one['value']}" for one in self.spec["env"]}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in self.spec["volumeMounts"]:
            self._fill(Path(f"{self.root}{mount['mountPath']}"), volumes[mount["name"]], objects)

    def _fill(self, directory, volume, objects):
        """As the kubelet does: each file is a link into a directory that it can swap."""
        (directory / "..data").mkdir(parents=True)
        files, mode = {}, 0o444
        if "configMap" in volume:
            data = objects["ConfigMap", volume["configMap"]["name"]]["data"]
            files = {name: text.encode() for name, text in data.items()}
        elif "secret" in volume:
            files = {name: (self.home.path / name).read_bytes() for name in ("vault", "vault.key")}
            mode = volume["secret"]["defaultMode"]
        for name, content in files.items():
            (directory / "..data" / name).write_bytes(content)
            (directory / "..data" / name).chmod(mode)
            (directory / name).symlink_to(f"..data/{name}")
        if files:
            directory.chmod(0o555)

    def start(self):
        process = self.home.spawn(*self.spec["command"][1:], env=self.env)
        process.wait_for_log("keysluice: ready")
        assert "warning" not in process.log
        return process

    def run(self, *words):
        return self.home.run(*words, env=self.env).stdout


def test_replicas_load_their_files_and_accept_each_others_tokens(home):
    objects = build("fleet")
    pod = objects["Deployment", "keysluice"]["spec"]["template"]["spec"]
    home.secret("anthropic")
    first, second = (Container(home, objects, pod, root) for root in ("first", "second"))
    port = first.spec["ports"][0]["containerPort"]

    def ask(proxy):
        answer = home.execute("curl", "-s", "--proxy", proxy, "http://unlisted.example.test/")
        return json.loads(answer.stdout)["reason"]

    process = first.start()
    first.run("policy", "check", f"{first.root}/etc/keysluice/config/agents.yaml")
    given = json.loads(first.run("env", "agents", "--instance", "pod-1", "--format", "json",
                                 "--address", f"127.0.0.1:{port}"))
    assert process.stop() == 0
    second.start()

    assert ask(given["HTTPS_PROXY"]) == "host-not-allowed"
    assert ask(f"http://127.0.0.1:{port}") == "unknown-sandbox"
    assert first.run("ca") == second.run("ca")


def test_a_sandbox_may_reach_the_proxy_alone():
    objects = build("agent-sandbox")
    proxy = objects["Deployment", "keysluice"]["spec"]["template"]
    port, = proxy["spec"]["containers"][0]["ports"]
    template = objects["SandboxTemplate", "behind-keysluice"]["spec"]
    sandboxes = {"matchLabels": template["podTemplate"]["metadata"]["labels"]}
    ports = [{"protocol": "TCP", "port": port["containerPort"]}]
    egress = [{"to": [{"podSelector": {"matchLabels": proxy["metadata"]["labels"]}}],
               "ports": ports}]

    assert template["networkPolicy"]["egress"] == egress
    assert objects["NetworkPolicy", "keysluice-sandboxes"]["spec"] == {
        "podSelector": sandboxes, "policyTypes": ["Egress"], "egress": egress}
    assert objects["NetworkPolicy", "keysluice"]["spec"]["ingress"] == [
        {"from": [{"podSelector": sandboxes}], "ports": ports}]
    service = objects["Service", "keysluice"]["spec"]
    assert service["selector"] == proxy["metadata"]["labels"]
    assert service["ports"][0]["targetPort"] == port["name"]


def test_the_sidecar_hands_the_agent_a_placeholder_and_the_ca(home):
    objects = build("sidecar")
    pod = objects["Pod", "agent"]["spec"]
    home.secret("anthropic")
    sidecar = Container(home, objects, pod, "sidecar")
    agent, = pod["containers"]

    def inside(words):
        return [word.replace("/run/", f"{sidecar.root}/run/")
                .replace("keysluice env", f"{home.binary} env") for word in words]

    sidecar.start()
    sidecar.run("policy", "check", f"{sidecar.root}/etc/keysluice/config/policy.yaml")
    home.execute(*inside(sidecar.spec["startupProbe"]["exec"]["command"]), env=sidecar.env)
    seen = home.execute(*inside(agent["command"]), "sh", "-c",
                        'echo "$ANTHROPIC_API_KEY"; cat "$SSL_CERT_FILE"').stdout

    assert "ksph" in seen.splitlines()[0] and sidecar.run("ca") in seen
    assert [mount["name"] for mount in agent["volumeMounts"]] == ["handover"]

    rules = dict(re.findall(r"^define (\w+) = (\d+)$",
                            (ROOT / "contrib/nftables/sidecar.nft").read_text(), re.MULTILINE))
    listen = yaml.safe_load(Path(sidecar.env["KEYSLUICE_CONFIG"]).read_text())["listen"]
    assert rules == {"proxy_user": str(sidecar.spec["securityContext"]["runAsUser"]),
                     **{name: listen[name].split(":")[1] for name in ("transparent", "dns")}}
    assert str(agent["securityContext"]["runAsUser"]) != rules["proxy_user"]
