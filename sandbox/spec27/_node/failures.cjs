// Describe a thrown value for the host, without Spec27's own frames in its stack.
"use strict";
const { inspect } = require("node:util");

const MAX_TEXT_CHARACTERS = 100_000;
const MAX_CHAINED_ERRORS = 50;

/** The author's code breaks Spec27's contract. The message is enough, so no stack is shown. */
class ContractError extends Error {
  constructor(message, name = "TypeError") {
    super(message);
    this.name = name;
  }
}

const missed = new Set();

/** Record the variables that are looked up and not set, so that a hint can suggest them. */
function recordMisses() {
  // Only a look-up that misses reaches the prototype, so `process.env` stays what it was.
  const get = (prototype, name) => {
    if (typeof name === "string" && !(name in prototype) && missed.size < 500) missed.add(name);
    return prototype[name];
  };
  Object.setPrototypeOf(process.env, new Proxy(Object.getPrototypeOf(process.env), { get }));
}

/** Return an error with its causes, and with the members of any AggregateError. */
function chainOf(error) {
  const chain = [error];
  for (const link of chain) {
    for (const other of [link?.cause, ...(Array.isArray(link?.errors) ? link.errors : [])]) {
      if (other instanceof Error && !chain.includes(other) && chain.length < MAX_CHAINED_ERRORS)
        chain.push(other);
    }
  }
  return chain;
}

function stackOf(error) {
  const isOurs = (line) =>
    /^\s+at /.test(line) && (line.includes(__dirname) || /[( ]node:/.test(line));
  return String(error.stack ?? "")
    .split("\n")
    .filter((line) => !isOurs(line))
    .join("\n");
}

function describe(error, origin) {
  const isError = error instanceof Error;
  const chain = isError ? chainOf(error) : [];
  let type = "Error";
  let message;
  if (isError) {
    type = String(error.name === "Error" ? error.constructor.name : error.name);
    message = String(error.message);
  } else {
    message = typeof error === "string" ? error : inspect(error);
  }
  // Add the root cause, because the message of `fetch` itself is only "fetch failed".
  if (chain.length > 1 && chain.at(-1).message) message += ` (${chain.at(-1).message})`;
  if (origin === "unhandledRejection") {
    message = `A promise was rejected, and nothing awaited or caught it: ${type}: ${message}`;
    type = "UnhandledRejection";
  }
  const traceback = error instanceof ContractError ? "" : chain.map(stackOf).join("\nCaused by: ");
  return {
    type,
    message: message.slice(0, MAX_TEXT_CHARACTERS),
    traceback: traceback && traceback.slice(0, MAX_TEXT_CHARACTERS) + "\n",
    is_stray: origin !== undefined,
    missed_variables: [...missed],
    os_errors: chain
      .filter((link) => Number.isSafeInteger(link.errno))
      .map((link) => [Math.abs(link.errno), String(link.path ?? "").slice(0, 4096)]),
  };
}

module.exports = { ContractError, describe, recordMisses };
