// Give a turn that is played again the same random numbers, ids and time.
// The host gives each conversation a seed, and each turn a timestamp, `moment`, which sets the clock.
"use strict";
const crypto = require("node:crypto");
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");

const WAIT_MILLISECONDS = 5;
const WAITS_OF_A_LOOP = 10;
const LONG_WAIT_SECONDS = 0.25;
const MOMENT_BYTES = 32;
// This file wraps the timers and the clock too, and so stands between them and their callers.
const WRAPPERS = require.resolve("./late_work.cjs");

/** Return the place in the code that has called a function, and whose code that is. */
function callerOf(called) {
  const [holder, limit] = [{}, Error.stackTraceLimit];
  Error.stackTraceLimit = 2;
  Error.captureStackTrace(holder, called);
  const [first = "", second = ""] = String(holder.stack).split("\n").slice(1);
  Error.stackTraceLimit = limit;
  const line = first.includes(WRAPPERS) ? second : first;
  const owner = /[( ]node:/.test(line) ? "node" : /node_modules/.test(line) ? "library" : "author";
  return { line, owner };
}

/**
 * Replace the clock and the random generators. Return the function that begins a turn.
 * `catchUp` is called before each use of them. `waits` are the host's, and `tell` reports a new one.
 */
function makeRepeatable(name, firstMoment, { catchUp, waits, tell }) {
  let now, seed, counts, readings, librariesWaited, turn;
  const knownWaits = new Map(waits?.[1].map(([at, count, seconds]) => [`${at} ${count}`, seconds]));
  function begin(moment) {
    now = Math.floor(moment * 1000);
    seed = `${name} ${moment}`;
    counts = {};
    readings = new Map();
    librariesWaited = 0;
    turn = { moment, count: 0, lag: null };
  }
  begin(firstMoment);
  // Libraries draw apart from the author, so that one which retries or traces shifts nothing.
  function nextBytes(kind, called) {
    catchUp?.();
    const { owner } = callerOf(called);
    const key = owner === "author" ? kind : `${kind} of ${owner}`;
    counts[key] ??= 0;
    return crypto.createHash("sha256").update(`${seed} ${key} ${counts[key]++}`).digest();
  }

  const random = () => nextBytes("numbers", random).readUIntBE(0, 6) / 2 ** 48;
  Math.random = random;
  function randomUUID() {
    const hex = nextBytes("ids", randomUUID).toString("hex");
    const version = `4${hex.slice(13, 16)}`;
    const variant = `8${hex.slice(17, 20)}`;
    return [hex.slice(0, 8), hex.slice(8, 12), version, variant, hex.slice(20, 32)].join("-");
  }
  crypto.randomUUID = crypto.webcrypto.randomUUID = randomUUID;
  syncBuiltinESMExports();

  /** Return how long the author's code has waited since it last read the clock, in milliseconds. */
  function longWait() {
    turn.count++;
    if (!waits || turn.lag === null) return 0;
    let seconds = knownWaits.get(`${turn.moment} ${turn.count}`) ?? 0;
    if (!waits[0].includes(turn.moment)) {
      seconds = Math.round((performance.now() - now - turn.lag) / 10) / 100;
      if (seconds < LONG_WAIT_SECONDS) return 0;
      tell("waited", turn.moment, turn.count, seconds);
    }
    return Math.round(seconds * 1000);
  }

  const realNow = Date.now;
  function read(called) {
    const { line, owner } = callerOf(called);
    if (owner === "node") return realNow();
    catchUp?.();
    const isOwn = owner === "author";
    if (isOwn) now += longWait();
    // A line that reads the clock after many waits is a loop with a deadline, so its waits count.
    let lag = performance.now() - now - (isOwn ? 0 : librariesWaited);
    let [lastLag, waits, waited] = readings.get(line) ?? [lag, 0, 0];
    if (lag - lastLag > WAIT_MILLISECONDS) [waits, waited] = [waits + 1, waited + lag - lastLag];
    const counted = waits >= WAITS_OF_A_LOOP ? Math.floor(waited) : 0;
    readings.set(line, [lag - counted, waits, waited - counted]);
    // Each reading advances the clock, so that a loop which waits for a time still ends.
    if (!isOwn) return now + (librariesWaited += counted + 1);
    now += counted + 1;
    turn.lag = performance.now() - now;
    return now;
  }
  const dateNow = () => read(dateNow);
  const construct = (target, given, made) =>
    Reflect.construct(target, given.length ? given : [read(construct)], made);
  const apply = (target) => new target(read(apply)).toString();
  Date.now = dateNow;
  globalThis.Date = Date.prototype.constructor = new Proxy(Date, { construct, apply });
  const realSetTimeout = globalThis.setTimeout;
  globalThis.setTimeout = new Proxy(realSetTimeout, {
    apply: function wait(target, self, [callback, delay, ...rest]) {
      if (typeof callback !== "function" || callerOf(wait).owner !== "author")
        return target(callback, delay, ...rest);
      catchUp?.();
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

/** Make a command's process repeatable. `share` in `_python/repeatable.py` describes the file. */
function follow({ SPEC27_SEED: seed, SPEC27_CLOCK: path }) {
  const [file, text] = [fs.openSync(path, "a+"), Buffer.alloc(MOMENT_BYTES)];
  const latest = () => (fs.readSync(file, text, 0, MOMENT_BYTES, 0), Number(text.toString()));
  fs.writeSync(file, "+");
  let moment = latest();
  const catchUp = () => latest() === moment || begin((moment = latest()));
  const begin = makeRepeatable(`${seed} ${fs.fstatSync(file).size}`, moment, { catchUp });
}

module.exports = { follow, makeRepeatable };
