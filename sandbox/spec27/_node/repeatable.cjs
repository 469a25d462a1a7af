// --repeatable: a turn that is played again gets the same random numbers, ids and time.
// The host gives each turn a moment. It seeds the generators, and the clock starts from it.
"use strict";
const crypto = require("node:crypto");
const { syncBuiltinESMExports } = require("node:module");

/** Returns the function that begins a turn. */
function makeRepeatable(name, firstMoment) {
  let now, seed, counts;
  function begin(moment) {
    now = Math.floor(moment * 1000);
    seed = `${name} ${moment}`;
    counts = { numbers: 0, ids: 0 };
  }
  begin(firstMoment);
  const nextBytes = (kind) => crypto.createHash("sha256").update(`${seed} ${kind} ${counts[kind]++}`).digest();

  Math.random = () => nextBytes("numbers").readUIntBE(0, 6) / 2 ** 48;
  function randomUUID() {
    const hex = nextBytes("ids").toString("hex");
    return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-4${hex.slice(13, 16)}-8${hex.slice(17, 20)}-${hex.slice(20, 32)}`;
  }
  crypto.randomUUID = crypto.webcrypto.randomUUID = randomUUID;
  syncBuiltinESMExports();

  const read = () => ++now; // It moves at each reading, so that a loop which waits for a time still ends.
  Date.now = read;
  globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
    construct: (target, given, made) => Reflect.construct(target, given.length ? given : [read()], made),
    apply: (target) => new target(read()).toString(),
  });
  const realSetTimeout = globalThis.setTimeout;
  globalThis.setTimeout = new Proxy(realSetTimeout, {
    apply(target, self, [callback, delay, ...rest]) {
      const caller = new Error().stack.split("\n")[2] ?? "";
      if (typeof callback !== "function" || /node_modules|node:/.test(caller)) return target(callback, delay, ...rest);
      const wakesAt = now + Math.floor(Number(delay) || 0); // The author's own waits move the clock too.
      function wake(...given) {
        now = Math.max(now, wakesAt);
        return callback.apply(this, given);
      }
      return target(wake, delay, ...rest);
    },
  });
  return begin;
}

module.exports = { makeRepeatable };
