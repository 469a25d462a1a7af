// Find the timers that an agent's turns have left running, which the host waits for at the end.
"use strict";
const { subscribe } = require("node:diagnostics_channel");
const { syncBuiltinESMExports } = require("node:module");
const promises = require("node:timers/promises");

// What is due later, such as the expiry of a session, is brought forward.
const HORIZON_MILLISECONDS = 5000;
const EARLY_ROUNDS = 5; // For lasting timers. See `patience.py`.
const timers = new Map(); // For each of the author's timers that is due soon, how long to wait.
const distant = new Map(); // For each later timer or sleep, what ends it now.
const lastingPlaces = new Set(); // Where the agent set timers as it loaded.
let earlyRounds = 0;
// A request is work until the gateway has had time to see it.
const UNSEEN_MILLISECONDS = { fetch: 2000, socket: 300 };
const starting = new Map(); // For each request that may be unseen, until when.
const children = new Set();
let firstAsked;
const now = () => process.uptime() * 1000;

/** If the author's own code has called `wrapper`, return that place and any caller of theirs. */
function placesOf(wrapper) {
  const caller = {};
  Error.captureStackTrace(caller, wrapper);
  const [first, second] = String(caller.stack).split("\n").slice(1);
  const isTheirs = (place) => place && !/node:|\/node_modules\/|\/spec27\/_/.test(place);
  return isTheirs(first) ? [first, second].filter(isTheirs) : null;
}

/** Start to keep the timers. Call this before the agent loads. */
function watch(hasLoaded) {
  /** Whether a timer belongs to a loop that began at the load. Its later rounds have no caller. */
  function isLasting(places) {
    if (!hasLoaded()) lastingPlaces.add(places[0]).add(places.join());
    return lastingPlaces.has(places.join());
  }
  const patienceFor = (places) => (isLasting(places) ? HORIZON_MILLISECONDS : Infinity);
  for (const name of ["setTimeout", "setInterval"]) {
    const start = globalThis[name];
    const kept = (callback, delay, ...rest) => {
      const [timer, places] = [start(callback, delay, ...rest), placesOf(kept)];
      if (!places) return timer;
      const fire = () => (timer._repeat || clearTimeout(timer), callback(...rest));
      if (delay > HORIZON_MILLISECONDS) distant.set(timer, { fire, isLasting: isLasting(places) });
      else timers.set(timer, patienceFor(places));
      if (timers.size + distant.size > 1000) forgetFinished();
      return timer;
    };
    globalThis[name] = Object.defineProperties(kept, Object.getOwnPropertyDescriptors(start));
  }
  const sleep = promises.setTimeout;
  promises.setTimeout = function kept(delay, value, ...rest) {
    const [done, places] = [sleep(delay, value, ...rest), placesOf(kept)];
    if (!places) return done;
    if (!(delay > HORIZON_MILLISECONDS)) {
      timers.set(done, patienceFor(places));
      return done.finally(() => timers.delete(done));
    }
    const early = new Promise((resolve) =>
      distant.set(done, { fire: () => resolve(value), isLasting: isLasting(places) }),
    );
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
  const hasATimer = [...timers.values()].some((patience) => waited < patience);
  const isStarting = [...starting.values()].some((until) => now() < until);
  // A program that is given input is taken for a server, which waits for more.
  const hasAJob = [...children].some((child) => !child.stdin?.bytesWritten);
  if (isStarting || hasAJob || hasATimer) return "running";
  return dueLater().length > 0 ? "later" : "";
}

function dueLater() {
  return [...distant.values()].filter(({ isLasting }) => !isLasting || earlyRounds < EARLY_ROUNDS);
}

/** Fire the timers, and end the sleeps, that are due later. */
function bringForward() {
  forgetFinished();
  for (const { fire } of dueLater()) {
    // A timer for a call that is long over may throw or reject, which must not end the agent.
    (async () => fire())().catch(() => {});
  }
  earlyRounds++;
}

module.exports = { watch, status, bringForward };
