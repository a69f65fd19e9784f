// A gRPC service whose messages are plain text, so that it needs no schema compiler.
function method(name, requestStream, responseStream) {
  return {
    path: `/test.Words/${name}`,
    requestStream,
    responseStream,
    requestSerialize: Buffer.from,
    responseSerialize: Buffer.from,
    requestDeserialize: String,
    responseDeserialize: String,
  };
}

export default {
  shout: method("Shout", false, false),
  split: method("Split", false, true),
  join: method("Join", true, false),
  chat: method("Chat", true, true),
  fail: method("Fail", false, false),
  erase: method("Erase", false, false),
};
