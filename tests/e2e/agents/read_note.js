// An agent made of Vercel's AI SDK: node read_note.js BASE_URL MODEL
import { readFileSync } from "node:fs";
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, name] = process.argv.slice(2);
const model = createOpenAI({ baseURL, apiKey: "unused" })(name);
const read = tool({ inputSchema: z.object({ path: z.string() }), execute: ({ path }) => readFileSync(path, "utf8") });
const messages = [];
for (const content of ["What does the note say?", "And now?"]) {
  messages.push({ role: "user", content });
  const result = streamText({ model, messages, tools: { read }, stopWhen: stepCountIs(3) });
  console.log(await result.text);
  messages.push(...(await result.response).messages);
}
