"""Uploads and downloads in each way that botocore has, and prints the payload modes it used."""

import io
import os
import sys
import urllib.request

import botocore.config
import botocore.session

endpoint, bucket = sys.argv[1:]
session = botocore.session.get_session()
data = os.urandom(1 << 20)
modes = []


def note_mode(request, **_):
    mode = request.headers["X-Amz-Content-SHA256"].decode()
    modes.append("hash" if len(mode) == 64 else mode)


def client(**s3):
    config = botocore.config.Config(signature_version="s3v4", retries={"max_attempts": 0},
                                    s3={"addressing_style": "path", **s3})
    made = session.create_client("s3", "eu-west-1", endpoint_url=endpoint, config=config)
    made.meta.events.register("before-send.s3.PutObject", note_mode)
    return made


def download(key):
    return s3.get_object(Bucket=bucket, Key=key)["Body"].read()


s3 = client()
for uploader, key, extra in [(client(payload_signing_enabled=True), "py/a b+c (é)=&.bin", {}),
                             (s3, "py/unsigned", {}),
                             (s3, "py/trailer", {"ChecksumAlgorithm": "CRC32"})]:
    uploader.put_object(Bucket=bucket, Key=key, Body=io.BytesIO(data), **extra)
    assert download(key) == data

where = {"Bucket": bucket, "Key": "py/parts"}
where["UploadId"] = s3.create_multipart_upload(**where)["UploadId"]
parts = [{"PartNumber": n, "ETag": s3.upload_part(PartNumber=n, Body=body, **where)["ETag"]}
         for n, body in [(1, data * 5), (2, data)]]
s3.complete_multipart_upload(MultipartUpload={"Parts": parts}, **where)
assert download("py/parts") == data * 6

put, get = (s3.generate_presigned_url(action, {"Bucket": bucket, "Key": "py/presigned"})
            for action in ("put_object", "get_object"))
urllib.request.urlopen(urllib.request.Request(put, data, {"Content-Type": "image/png"},
                                              method="PUT"))
assert urllib.request.urlopen(get).read() == data

print(*modes)
