// refused.mjs anthropic|openai|gemini: asks once, with the SDK's usual retries, and prints the error.
const messages = [{ role: "user", content: "Say hello" }];
const calls = {
  async anthropic() {
    const { default: Anthropic } = await import("@anthropic-ai/sdk");
    await new Anthropic().messages.create({ model: "stand-in", max_tokens: 16, messages });
  },
  async openai() {
    const { default: OpenAI } = await import("openai");
    await new OpenAI().chat.completions.create({ model: "stand-in", messages });
  },
  async gemini() {
    const { GoogleGenAI } = await import("@google/genai");
    await new GoogleGenAI({}).models.generateContent({ model: "stand-in", contents: "Say hello" });
  },
};

await calls[process.argv[2]]().catch((error) => console.log(error.status, error.message));
