// Turn what was thrown into what the host is told, with no frames of the guest's.
"use strict";
const { inspect } = require("node:util");

const MAX_TEXT = 100_000;
const MAX_CHAIN = 50;

/** The agent breaks the contract. The message says it all, so there is no stack. */
class Mistake extends Error {
  constructor(message, name = "TypeError") {
    super(message);
    this.name = name;
  }
}

const missed = new Set();

/** Note the variables that are looked for and absent, for the hint to pass them. */
function recordMisses() {
  // Only a look-up that misses reaches the prototype, so `process.env` stays what it was.
  const get = (prototype, name) => {
    if (typeof name === "string" && !(name in prototype) && missed.size < 500) missed.add(name);
    return prototype[name];
  };
  Object.setPrototypeOf(process.env, new Proxy(Object.getPrototypeOf(process.env), { get }));
}

function chainOf(error) {
  const chain = [error];
  for (const link of chain) {
    for (const other of [link?.cause, ...(Array.isArray(link?.errors) ? link.errors : [])]) {
      if (other instanceof Error && !chain.includes(other) && chain.length < MAX_CHAIN) chain.push(other);
    }
  }
  return chain;
}

function stackOf(error) {
  const isOurs = (line) => /^\s+at /.test(line) && (line.includes(__dirname) || /[( ]node:/.test(line));
  return String(error.stack ?? "").split("\n").filter((line) => !isOurs(line)).join("\n");
}

function describe(error, origin) {
  const isError = error instanceof Error;
  const chain = isError ? chainOf(error) : [];
  let type = isError ? String(error.name === "Error" ? error.constructor.name : error.name) : "Error";
  let message = isError ? String(error.message) : typeof error === "string" ? error : inspect(error);
  // All that `fetch` says for itself is "fetch failed".
  if (chain.length > 1 && chain.at(-1).message) message += ` (${chain.at(-1).message})`;
  if (origin === "unhandledRejection") {
    message = `A promise was rejected, and nothing awaited or caught it: ${type}: ${message}`;
    type = "UnhandledRejection";
  }
  const traceback = error instanceof Mistake ? "" : chain.map(stackOf).join("\nCaused by: ");
  return {
    type,
    message: message.slice(0, MAX_TEXT),
    traceback: traceback && traceback.slice(0, MAX_TEXT) + "\n",
    is_stray: origin !== undefined,
    missed_variables: [...missed],
    os_errors: chain
      .filter((link) => Number.isSafeInteger(link.errno))
      .map((link) => [Math.abs(link.errno), String(link.path ?? "").slice(0, 4096)]),
  };
}

module.exports = { Mistake, describe, recordMisses };
