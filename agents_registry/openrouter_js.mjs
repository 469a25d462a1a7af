// A model on OpenRouter, with the conversation's history, in JavaScript.
//
// Secret: OPENROUTER_API_KEY. Setting: OPENROUTER_MODEL.
// Tested against a stand-in, and not tried against the live service.

import { setTimeout as sleep } from "node:timers/promises";

const { env } = globalThis.process; // The function below hides Node's own `process`.
const { context, reportUsage } = globalThis.spec27;
const BASE = (env.OPENROUTER_BASE_URL ?? "https://openrouter.ai/api/v1").replace(/\/$/, "");
const MODEL = env.OPENROUTER_MODEL ?? "openrouter/auto";
const TIMEOUT_MS = 1000 * (env.REQUEST_TIMEOUT ?? 45); // Below a turn's timeout of 60 s.
const RETRYABLE_STATUSES = [408, 429, 500, 502, 503, 504];
if (!env.OPENROUTER_API_KEY) throw new Error("OPENROUTER_API_KEY is not set.");

const instructions = context.instructions ?? "You are a helpful assistant.";
const messages = [{ role: "system", content: instructions }];

export default async function process(input) {
  const asked = { role: "user", content: input };
  for (let triesLeft = 2; ; triesLeft--) {
    const [answer, wait] = await post({ model: MODEL, messages: [...messages, asked] });
    const choice = answer.choices?.[0];
    // OpenRouter can report a failure inside a 200, even beside part of a reply.
    const error = answer.error ?? choice?.error;
    if (!error && choice?.message && choice.finish_reason !== "error") {
      const { prompt_tokens, completion_tokens, cost } = answer.usage ?? {};
      reportUsage({ inputTokens: prompt_tokens, outputTokens: completion_tokens, cost });
      const reply = textOf(choice.message);
      // The history is updated last, so that a turn that fails leaves it unchanged.
      messages.push(asked, { role: "assistant", content: reply });
      return reply;
    }
    if (!triesLeft || (error && !RETRYABLE_STATUSES.includes(error.code))) {
      throw new Error(`OpenRouter failed: ${JSON.stringify(error ?? answer)}`);
    }
    await sleep(1000 * (/^\d+$/.test(wait) ? Math.min(wait, 10) : 1));
  }
}

/** What the model said. A refusal has its own field, and content may be a list of parts. */
function textOf(message) {
  const content = (message.content?.length ? message.content : message.refusal) ?? "";
  if (typeof content === "string") return content;
  const spoken = content.filter((part) => ["text", "refusal"].includes(part.type));
  return spoken.map((part) => part[part.type]).join("");
}

/** Request a completion. Return the response's JSON and its Retry-After header. */
async function post(body) {
  let response;
  try {
    response = await fetch(`${BASE}/chat/completions`, {
      method: "POST",
      headers: {
        Authorization: `Bearer ${env.OPENROUTER_API_KEY}`,
        "Content-Type": "application/json",
      },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
  } catch (error) {
    if (error.name === "TimeoutError") throw error;
    return [{ error: { code: 503, message: String(error.cause ?? error) } }];
  }
  const wait = response.headers.get("Retry-After");
  if (response.ok) return [await response.json(), wait];
  const message = (await response.text()).slice(0, 500);
  return [{ error: { code: response.status, message } }, wait];
}
