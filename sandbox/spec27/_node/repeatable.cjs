// --repeatable: a turn that is played again gets the same random numbers, ids and time.
// The host gives each turn a timestamp, `moment`, which seeds the generators and sets the clock.
"use strict";
const crypto = require("node:crypto");
const { syncBuiltinESMExports } = require("node:module");

/** Replace the clock and the random generators. Return the function that begins a turn. */
function makeRepeatable(name, firstMoment) {
  let now, seed, counts;
  function begin(moment) {
    now = Math.floor(moment * 1000);
    seed = `${name} ${moment}`;
    counts = { numbers: 0, ids: 0 };
  }
  begin(firstMoment);
  const nextBytes = (kind) =>
    crypto.createHash("sha256").update(`${seed} ${kind} ${counts[kind]++}`).digest();

  Math.random = () => nextBytes("numbers").readUIntBE(0, 6) / 2 ** 48;
  function randomUUID() {
    const hex = nextBytes("ids").toString("hex");
    const version = `4${hex.slice(13, 16)}`;
    const variant = `8${hex.slice(17, 20)}`;
    return [hex.slice(0, 8), hex.slice(8, 12), version, variant, hex.slice(20, 32)].join("-");
  }
  crypto.randomUUID = crypto.webcrypto.randomUUID = randomUUID;
  syncBuiltinESMExports();

  // Each reading advances the clock, so that a loop which waits for a time still ends.
  const read = () => ++now;
  Date.now = read;
  globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
    construct: (target, given, made) =>
      Reflect.construct(target, given.length ? given : [read()], made),
    apply: (target) => new target(read()).toString(),
  });
  const realSetTimeout = globalThis.setTimeout;
  globalThis.setTimeout = new Proxy(realSetTimeout, {
    apply(target, self, [callback, delay, ...rest]) {
      const caller = new Error().stack.split("\n")[2] ?? "";
      if (typeof callback !== "function" || /node_modules|node:/.test(caller))
        return target(callback, delay, ...rest);
      // The author's own waits move the clock too.
      const wakesAt = now + Math.floor(Number(delay) || 0);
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
