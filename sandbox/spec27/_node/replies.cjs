// What `process` returned, as the text of a turn.
"use strict";
const { ContractError } = require("./failures.cjs");

const ALLOWED = "a string, an array of strings, a generator of strings, JSON data or null";

const typeOf = (value) => value?.constructor?.name || typeof value;

function isStream(value) {
  return (
    typeof value?.[Symbol.asyncIterator] === "function" ||
    value?.[Symbol.toStringTag] === "Generator"
  );
}

function replyText(value) {
  if (typeof value === "string") return value;
  if (value === null || value === undefined) return "";
  if (Array.isArray(value) && value.every((item) => typeof item === "string"))
    return value.join("\n");
  if (["number", "bigint", "boolean"].includes(typeof value)) return String(value);
  // JSON.stringify would turn a Map or a Response into "{}" without a word.
  if (!Array.isArray(value) && ![Object.prototype, null].includes(Object.getPrototypeOf(value))) {
    throw new ContractError(
      `process returned a value of type ${typeOf(value)}. Return ${ALLOWED}.`,
    );
  }
  try {
    return JSON.stringify(value, (_, item) => {
      if ([Promise, Map, Set].some((kind) => item instanceof kind))
        throw new Error(`it holds a ${typeOf(item)}`);
      return item;
    });
  } catch (error) {
    const why = error.message.split("\n")[0];
    throw new ContractError(
      `process returned an ${typeOf(value)} that has no JSON form (${why}). Return ${ALLOWED}.`,
    );
  }
}

function pieceText(value) {
  if (typeof value === "string") return value;
  if (value === null || value === undefined) return "";
  throw new ContractError(`process yielded a value of type ${typeOf(value)}. Yield strings.`);
}

module.exports = { isStream, pieceText, replyText };
