// stream.mjs anthropic|openai: prints each piece of a model's answer as it comes, one a line.
const messages = [{ role: "user", content: "Say hello" }];

if (process.argv[2] === "anthropic") {
  const { default: Anthropic } = await import("@anthropic-ai/sdk");
  const stream = new Anthropic().messages.stream({ model: "stand-in", max_tokens: 16, messages });
  await stream.on("text", (text) => console.log(text)).finalMessage();
} else {
  const { default: OpenAI } = await import("openai");
  const stream = new OpenAI().chat.completions.stream({ model: "stand-in", messages });
  await stream.on("content", (text) => console.log(text)).finalChatCompletion();
}
