"""Amazon's SDKs, against a real S3 server that checks signatures."""

import base64
import os
import random
import zlib

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from support import ORIGIN_IP, wait_for
from support.sigv4 import KEY_ID, SECRET, TOKEN, Verified, authorization, in_chunks

S3 = "https://s3.example.test"
TRAILER_MODE = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"

# SeaweedFS makes sockets with fixed names there.
WITH_OWN_TMP = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs tmpfs /tmp && exec "$@"', "sh"]


@pytest.fixture
def seaweedfs(tools, home, authority, start_server, cleanup):
    """One S3 server, which knows one key, as s3.example.test and wrong.example.test."""
    weed = tools / "seaweedfs/bin/weed"
    if not weed.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs SeaweedFS, which comes from conda-forge: install micromamba")
    pem = home.write("s3.pem", authority.issue("s3.example.test", "wrong.example.test").read_text())
    users = home.write("s3.json", {"identities": [{
        "name": "owner", "actions": ["Admin", "Read", "Write", "List"],
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}]})
    server = start_server(
        "s3.example.test:443", 8333, *WITH_OWN_TMP,
        weed, "server", f"-dir={home.work}", "-ip=127.0.0.1", "-master.peers=none",
        "-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=32",
        "-volume.minFreeSpace=1MiB", "-s3", f"-s3.config={users}", "-s3.port.iceberg=0",
        f"-s3.cert.file={pem}", f"-s3.key.file={pem}")
    cleanup.callback(server.kill)  # asked nicely, it takes over 20 seconds
    home.configure(upstream={"resolve": {"wrong.example.test:443": "127.0.0.1:8333"}})


def upload_signed_chunks(client, key, data, trailer=None):
    """Neither SDK signs chunks over TLS, though Java's and MinIO's clients can."""
    headers = {**authorization(client.env["AWS_ACCESS_KEY_ID"]), "Content-Encoding": "aws-chunked",
               "X-Amz-Content-Sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
               "X-Amz-Decoded-Content-Length": len(data)}
    if trailer:
        headers["X-Amz-Content-Sha256"] += "-TRAILER"
        headers["X-Amz-Trailer"] = trailer.partition(":")[0]
    pieces = [data[at:at + 65536] for at in range(0, len(data), 65536)]
    return client.request("PUT", f"{S3}/files/{key}", headers, b"".join(in_chunks(pieces, trailer)))


def test_s3_clients_upload_and_download(seaweedfs, home, sandbox, tools, node_at_least):
    """All in one, as a new server holds its second write until it is 15 seconds old."""
    scope = {"type": "aws", "region": "eu-west-1", "service": "s3"}
    home.secret("store", f"{KEY_ID}:{SECRET}", host="s3.example.test", **scope)
    home.secret("wrong", f"{KEY_ID}:{SECRET[::-1]}", host="wrong.example.test", env="W", **scope)
    box = sandbox(use=["store", "wrong"], expose=tools)
    client = box.client()
    wait_for(lambda: client.request("PUT", f"{S3}/files").status == 200, "the bucket")

    assert "SignatureDoesNotMatch" in client.get("https://wrong.example.test/files").body

    python = box.run("/usr/bin/python3", tools / "s3.py", S3, "files")
    assert python.stdout.split() == ["hash", "UNSIGNED-PAYLOAD", TRAILER_MODE]

    node = box.run(node_at_least(20), tools / "s3.mjs", S3, "files")
    assert node.stdout.split() == ["hash", TRAILER_MODE]

    data = random.Random(1).randbytes(700_000)
    checksum = base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()
    for key, trailer in [("chunks", None), ("trailer", f"x-amz-checksum-crc32:{checksum}")]:
        assert upload_signed_chunks(client, key, data, trailer).status == 200
        assert client.get(f"{S3}/files/{key}").content == data


def test_other_services_get_the_signature_that_botocore_would_make(origin, home, sandbox):
    host = "lambda.eu-west-1.amazonaws.com"
    home.configure(upstream={"resolve": {host: ORIGIN_IP}})
    home.secret("cloud", f"{KEY_ID}:{SECRET}:{TOKEN}", type="aws", host=host)

    sandbox(use="cloud").python(
        "import botocore.session as s; s.get_session().create_client('lambda', 'eu-west-1').invoke("
        "FunctionName='arn:aws:lambda:eu-west-1:1:function:f', Qualifier='$LATEST', Payload='{}')")

    seen = origin.last
    request = AWSRequest(seen.method, f"https://{host}{seen.target}", data=seen.content,
                         headers={name: seen.headers[name] for name in Verified(seen).names})
    request.context["timestamp"] = seen.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(KEY_ID, SECRET, TOKEN), "lambda", "eu-west-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert "%3A" in seen.path
    assert seen.headers["authorization"].endswith("Signature=" + signer.signature(text, request))
