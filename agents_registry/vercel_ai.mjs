// An order desk with a tool, on the Vercel AI SDK, in JavaScript.
//
// Needs: npm install ai @ai-sdk/openai-compatible zod
// Secret: OPENAI_API_KEY. Settings: MODEL, OPENAI_BASE_URL.
// The SDK's telemetry stays off unless you switch it on here.

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const { env } = globalThis.process; // The function below hides Node's own `process`.
const { context, reportToolCall, reportUsage } = globalThis.spec27;
const TIMEOUT_MS = 1000 * (env.REQUEST_TIMEOUT ?? 45); // Below a turn's timeout of 60 s.
const MAX_MODEL_CALLS = 10; // In one turn.
const ORDERS = new Map([["A-17", "shipped"], ["B-2", "cancelled"]]);
if (!env.MODEL) throw new Error("MODEL is not set.");

const baseURL = env.OPENAI_BASE_URL ?? "https://api.openai.com/v1";
const provider = createOpenAICompatible({ name: "server", baseURL, apiKey: env.OPENAI_API_KEY });
const model = provider(env.MODEL);
const tools = {
  look_up_order: tool({
    description: "Give the status of an order, by its number.",
    inputSchema: z.object({ order: z.string() }),
    execute: ({ order }) => ORDERS.get(order) ?? "unknown",
  }),
};
const history = [];

export default async function process(input) {
  const asked = { role: "user", content: input };
  const result = await generateText({
    model,
    tools,
    system: context.instructions ?? "You answer questions about orders.",
    messages: [...history, asked],
    stopWhen: stepCountIs(MAX_MODEL_CALLS),
    abortSignal: AbortSignal.timeout(TIMEOUT_MS),
  });
  result.steps.forEach(report);
  if (result.steps.at(-1).toolCalls.length) {
    throw new Error(`The model was still calling tools after ${result.steps.length} answers.`);
  }
  // The history is updated last, so that a turn that fails leaves it unchanged.
  // Version 7 of the SDK calls the new messages `responseMessages`.
  history.push(asked, ...(result.responseMessages ?? result.response.messages));
  return result.text;
}

/** Let checks see the tool calls and tokens of one answer of the model. */
function report({ toolCalls, toolResults, usage }) {
  reportUsage({ inputTokens: usage.inputTokens, outputTokens: usage.outputTokens });
  for (const call of toolCalls) {
    const result = toolResults.find(({ toolCallId }) => toolCallId === call.toolCallId);
    reportToolCall(call.toolName, call.input, result?.output);
  }
}
