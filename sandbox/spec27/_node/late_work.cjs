// Find the timers that an agent's turns have left running, which the host waits for at the end.
"use strict";
const { subscribe } = require("node:diagnostics_channel");
const { syncBuiltinESMExports } = require("node:module");
const promises = require("node:timers/promises");

// What is due later, such as the expiry of a session, is brought forward.
const HORIZON_MILLISECONDS = 5000;
const ROUNDS = 20; // A lasting timer is watched for this many, since it may do one job in each.
const timers = new Map(); // For each of the author's timers that is due soon, how long to wait.
const distant = new Map(); // For each later timer or sleep that a turn began, what ends it now.
// A request is work until the gateway has had time to see it.
const UNSEEN_MILLISECONDS = { fetch: 2000, socket: 300 };
const starting = new Map(); // For each request that may be unseen, until when.
const children = new Set();
let sleeps = 0;
let firstAsked;
const now = () => process.uptime() * 1000;

/** Whether the author's own code has called `wrapper`. */
function isTheirs(wrapper) {
  const caller = {};
  Error.captureStackTrace(caller, wrapper);
  return !/node:|\/node_modules\/|\/spec27\/_/.test(String(caller.stack).split("\n")[1] ?? "node:");
}

/** Start to keep the timers. Call this before the agent loads. */
function watch(hasLoaded) {
  for (const name of ["setTimeout", "setInterval"]) {
    const start = globalThis[name];
    const kept = (callback, delay, ...rest) => {
      const timer = start(callback, delay, ...rest);
      if (!isTheirs(kept)) return timer;
      const watched = Math.min(ROUNDS * (Number(delay) || 1), HORIZON_MILLISECONDS);
      if (!(delay > HORIZON_MILLISECONDS)) timers.set(timer, hasLoaded() ? Infinity : watched);
      else if (hasLoaded())
        distant.set(timer, () => (timer._repeat || clearTimeout(timer), callback(...rest)));
      if (timers.size + distant.size > 1000) forgetFinished();
      return timer;
    };
    globalThis[name] = Object.defineProperties(kept, Object.getOwnPropertyDescriptors(start));
  }
  const sleep = promises.setTimeout;
  promises.setTimeout = function kept(delay, value, ...rest) {
    const done = sleep(delay, value, ...rest);
    if (!isTheirs(kept)) return done;
    if (!(delay > HORIZON_MILLISECONDS)) return sleeps++, done.finally(() => sleeps--);
    if (!hasLoaded()) return done;
    const early = new Promise((resolve) => distant.set(done, () => resolve(value)));
    return Promise.race([done, early]).finally(() => distant.delete(done));
  };
  syncBuiltinESMExports();
  watchRequests();
  watchChildren(hasLoaded);
}

/** Keep the programs that the author's code starts in a turn. */
function watchChildren(hasLoaded) {
  subscribe("child_process", ({ process: child }) => {
    const frames = new Error().stack.split("\n").slice(1);
    const caller = frames.find((frame) => !/node:|\/spec27\/_/.test(frame));
    if (!hasLoaded() || !caller || caller.includes("/node_modules/")) return;
    children.add(child);
    child.once("close", () => children.delete(child)).once("exit", () => children.delete(child));
  });
}

function watchRequests() {
  const { fetch } = globalThis;
  globalThis.fetch = (...given) => {
    const key = {};
    starting.set(key, now() + UNSEEN_MILLISECONDS.fetch);
    return fetch(...given).finally(() => starting.delete(key));
  };
  subscribe("net.client.socket", () => {
    if (firstAsked !== undefined) starting.set("socket", now() + UNSEEN_MILLISECONDS.socket);
  });
}

function forgetFinished() {
  for (const kept of [timers, distant])
    for (const timer of kept.keys()) if (timer._destroyed) kept.delete(timer);
}

/** Say whether a timer is `running`, or is due `later`. */
function status() {
  forgetFinished();
  const waited = now() - (firstAsked ??= now());
  const isDue = ([timer, patience]) => (timer.hasRef() && !timer._repeat) || waited < patience;
  const isStarting = [...starting.values()].some((until) => now() < until);
  // A program that is given input is taken for a server, which waits for more.
  const hasAJob = [...children].some((child) => !child.stdin?.bytesWritten);
  if (sleeps > 0 || isStarting || hasAJob || [...timers].some(isDue)) return "running";
  return distant.size > 0 ? "later" : "";
}

/** Fire the timers, and end the sleeps, that are due later. */
function bringForward() {
  forgetFinished();
  for (const fire of [...distant.values()]) {
    // A timer for a call that is long over may throw or reject, which must not end the agent.
    (async () => fire())().catch(() => {});
  }
}

module.exports = { watch, status, bringForward };
