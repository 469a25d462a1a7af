// Find the timers that an agent's turns have left running, which the host waits for at the end.
"use strict";
const { syncBuiltinESMExports } = require("node:module");
const promises = require("node:timers/promises");

// What is due later, such as the expiry of a session, is not waited for.
const HORIZON_MILLISECONDS = 5000;
const timers = new Set();
let sleeps = 0;

/** Whether the author's own code has asked `wrapper` for a short delay. */
function isTheirs(wrapper, delay) {
  if (delay > HORIZON_MILLISECONDS) return false;
  const caller = {};
  Error.captureStackTrace(caller, wrapper);
  return !/node:|\/node_modules\/|\/spec27\/_/.test(String(caller.stack).split("\n")[1] ?? "node:");
}

/** Start to keep the timers. Call this before the agent loads. */
function watch() {
  const { setTimeout } = globalThis;
  const sleep = promises.setTimeout;
  function keptTimeout(callback, delay, ...rest) {
    const timer = setTimeout(callback, delay, ...rest);
    if (isTheirs(keptTimeout, delay)) timers.add(timer);
    if (timers.size > 1000) exists();
    return timer;
  }
  function keptSleep(delay, ...rest) {
    const done = sleep(delay, ...rest);
    if (!isTheirs(keptSleep, delay)) return done;
    sleeps++;
    return done.finally(() => sleeps--);
  }
  promises.setTimeout = keptSleep;
  globalThis.setTimeout = Object.defineProperties(
    keptTimeout,
    Object.getOwnPropertyDescriptors(setTimeout),
  );
  syncBuiltinESMExports();
}

/** Whether a timer of the author's has yet to fire. */
function exists() {
  for (const timer of timers) if (timer._destroyed) timers.delete(timer);
  return timers.size + sleeps > 0;
}

module.exports = { watch, exists };
