// usage.mjs MODEL: streams an answer through each official SDK, and prints one JSON line for each:
// its text and the tokens that the SDK counted, or its error.
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

const model = process.argv[2];
const messages = [{ role: "user", content: "Say hello" }];

async function chat(options) {
  let text = "", usage;
  const stream = await new OpenAI().chat.completions.create({ model, messages, stream: true, ...options });
  for await (const chunk of stream) {
    usage = chunk.usage ?? usage;
    // A client that did not ask for usage may count on a choice in every chunk.
    text += (options ? chunk.choices[0] ?? { delta: {} } : chunk.choices[0]).delta.content ?? "";
  }
  return [text, usage?.prompt_tokens, usage?.completion_tokens];
}

const calls = [
  async () => {
    const { content, usage } =
      await new Anthropic().messages.stream({ model, max_tokens: 16, messages }).finalMessage();
    return [content[0].text, usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens];
  },
  () => chat({ stream_options: { include_usage: true } }),
  async () => {
    let text = "", usage;
    for await (const event of await new OpenAI().responses.create({ model, input: "Hi", stream: true })) {
      text += event.delta ?? "";
      usage = event.response?.usage ?? usage;
    }
    return [text, usage.input_tokens, usage.output_tokens];
  },
  async () => {
    let text = "", usage;
    for await (const chunk of await new GoogleGenAI({}).models.generateContentStream({ model, contents: "Hi" })) {
      text += chunk.text ?? "";
      usage = chunk.usageMetadata ?? usage;
    }
    return [text, usage.promptTokenCount, usage.candidatesTokenCount + usage.thoughtsTokenCount];
  },
  () => chat(),
];

for (const call of calls) {
  console.log(JSON.stringify(await call().catch((error) => ({ status: error.status, message: error.message }))));
}
