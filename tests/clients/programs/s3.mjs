// Uploads and downloads in each way that the SDK has, and prints the payload modes that it used.
import assert from "node:assert";
import { randomBytes } from "node:crypto";
import { Readable } from "node:stream";
import { GetObjectCommand, ListObjectsV2Command, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";

const [endpoint, Bucket] = process.argv.slice(2);
const s3 = new S3Client({
  endpoint, region: "eu-west-1", forcePathStyle: true, maxAttempts: 1,
});
const data = randomBytes(1 << 20);
const modes = new Set();

s3.middlewareStack.add((next) => (args) => {
  if (args.request.method === "PUT") modes.add(args.request.headers["x-amz-content-sha256"]);
  return next(args);
}, { step: "deserialize" });

async function download(Key, Range) {
  const { Body } = await s3.send(new GetObjectCommand({ Bucket, Key, Range }));
  return Buffer.from(await Body.transformToByteArray());
}

const odd = "js/a b+c (é)=&.bin";
await s3.send(new PutObjectCommand({ Bucket, Key: odd, Body: data, Metadata: { note: "a  b" } }));
assert(data.equals(await download(odd)));
assert(data.subarray(20000, 20100).equals(await download(odd, "bytes=20000-20099")));

const Body = Readable.from([data.subarray(0, 300000), data.subarray(300000)]);
await s3.send(new PutObjectCommand({ Bucket, Key: "js/stream", Body, ContentLength: data.length }));
assert(data.equals(await download("js/stream")));

const { Contents } = await s3.send(new ListObjectsV2Command({ Bucket, Prefix: "js/a b+" }));
assert.deepEqual(Contents.map((object) => object.Key), [odd]);

const url = await getSignedUrl(s3, new GetObjectCommand({ Bucket, Key: odd }));
assert(data.equals(Buffer.from(await (await fetch(url)).arrayBuffer())));

console.log([...modes].filter(Boolean).map((x) => (x.length === 64 ? "hash" : x)).join(" "));
