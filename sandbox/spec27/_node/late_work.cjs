// Find the timers that an agent's turns have left running, which the host waits for at the end.
"use strict";
const { syncBuiltinESMExports } = require("node:module");
const promises = require("node:timers/promises");

// What is due later, such as the expiry of a session, is not waited for.
const HORIZON_MILLISECONDS = 5000;
const ROUND_SLACK_MILLISECONDS = 100;
const timers = new Map(); // For each of the author's timers, its delay.
let sleeps = 0;
let firstAsked;

/** Whether the author's own code has asked `wrapper` for a short delay. */
function isTheirs(wrapper, delay) {
  if (delay > HORIZON_MILLISECONDS) return false;
  const caller = {};
  Error.captureStackTrace(caller, wrapper);
  return !/node:|\/node_modules\/|\/spec27\/_/.test(String(caller.stack).split("\n")[1] ?? "node:");
}

/** Start to keep the timers. Call this before the agent loads. */
function watch() {
  for (const name of ["setTimeout", "setInterval"]) {
    const start = globalThis[name];
    const kept = (callback, delay, ...rest) => {
      const timer = start(callback, delay, ...rest);
      if (isTheirs(kept, delay)) timers.set(timer, Number(delay) || 0);
      if (timers.size > 1000) forgetFinished();
      return timer;
    };
    globalThis[name] = Object.defineProperties(kept, Object.getOwnPropertyDescriptors(start));
  }
  const sleep = promises.setTimeout;
  promises.setTimeout = function kept(delay, ...rest) {
    const done = sleep(delay, ...rest);
    if (!isTheirs(kept, delay)) return done;
    sleeps++;
    return done.finally(() => sleeps--);
  };
  syncBuiltinESMExports();
}

function forgetFinished() {
  for (const timer of timers.keys()) if (timer._destroyed) timers.delete(timer);
}

/** Whether a timer of the author's has yet to fire. One that may repeat for ever gets one round. */
function exists() {
  forgetFinished();
  const waited = process.uptime() * 1000 - (firstAsked ??= process.uptime() * 1000);
  const isDue = ([timer, delay]) =>
    (timer.hasRef() && !timer._repeat) || waited < delay + ROUND_SLACK_MILLISECONDS;
  return sleeps > 0 || [...timers].some(isDue);
}

module.exports = { watch, exists };
