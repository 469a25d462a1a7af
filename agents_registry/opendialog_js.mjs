// An OpenDialog scenario, with its greeting dropped and its messages pooled, in JavaScript.
//
// Secret: OPENDIALOG_APP_KEY. Settings: OPENDIALOG_URL, OPENDIALOG_SCENARIO.
// Tested against a stand-in, and not tried against the live service. Switch CSRF protection off on
// the scenario. If it opens with chat_open and intent.core.welcome, change GREETING.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const { env } = globalThis.process; // The function below hides Node's own `process`.
const TIMEOUT_MS = 1000 * (env.REQUEST_TIMEOUT ?? 25); // The first turn makes two requests.
const GREETING = { type: "trigger", callback_id: "WELCOME", data: {} };
for (const name of ["OPENDIALOG_URL", "OPENDIALOG_APP_KEY", "OPENDIALOG_SCENARIO"]) {
  if (!env[name]) throw new Error(`${name} is not set.`);
}

const userId = randomUUID(); // To OpenDialog, a new user is a new conversation.
const cookies = new Map(); // Anonymous users are known by a cookie.
let greeted = false;

export default async function process(input) {
  if (!greeted) {
    await send(GREETING); // The greeting is not a reply to the user, so it is dropped.
    greeted = true;
  }
  const answer = await send({ type: "text", data: { text: input } });
  return [answer?.messages ?? answer].flat().map((message) => message?.data?.text).filter(Boolean);
}

async function send(content, tries = 3) {
  const id = randomUUID();
  const user = { custom: { selected_scenario: env.OPENDIALOG_SCENARIO } };
  const response = await fetch(`${env.OPENDIALOG_URL.replace(/\/$/, "")}/chat-api/message`, {
    method: "POST",
    headers: {
      Authorization: `Bearer ${env.OPENDIALOG_APP_KEY}`,
      "Content-Type": "application/json",
      Cookie: [...cookies.values()].join("; "),
      "OPENDIALOG-USER-ID": userId,
      "OPENDIALOG-SCENARIO-ID": env.OPENDIALOG_SCENARIO,
    },
    body: JSON.stringify({
      notification: "message",
      user_id: userId,
      author: userId,
      message_id: id,
      content: { id, author: userId, ...content, user },
    }),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  for (const cookie of response.headers.getSetCookie()) {
    cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
  }
  if (response.ok) return response.json();
  // After any other error the server may have the message already, so do not resend it.
  if (tries === 1 || ![429, 503].includes(response.status)) {
    throw new Error(`HTTP ${response.status}: ${(await response.text()).slice(0, 500)}`);
  }
  const wait = response.headers.get("Retry-After");
  await sleep(1000 * (/^\d+$/.test(wait) ? Math.min(wait, 10) : 1));
  return send(content, tries - 1);
}
