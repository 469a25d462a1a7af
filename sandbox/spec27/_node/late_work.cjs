// Find the timers that an agent's turns have left running, which the host waits for at the end.
"use strict";
const { subscribe } = require("node:diagnostics_channel");
const { syncBuiltinESMExports } = require("node:module");
const promises = require("node:timers/promises");

// What is due later, such as the expiry of a session, is brought forward.
const HORIZON_MILLISECONDS = 5000;
const DAY = 86_400;
const SECONDS_OF_EARLY_ROUNDS = [60, 3_600, DAY, 31 * DAY, 366 * DAY]; // See `patience.py`.
// These keep the author's jobs in lists of their own, and run them by their own timers.
const SCHEDULERS = /\/node_modules\/([\w-]*cron[\w-]*|[\w-]+-scheduler?|long-timeout|agenda|bree)\//;
const timers = new Map(); // For each of the author's timers and sleeps, its delay and what ends it.
const lastingPlaces = new Set(); // Where the agent set timers as it loaded.
let [earlyRounds, millisecondsAhead, hasAScheduler] = [0, 0, false];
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
  hasAScheduler ||= SCHEDULERS.test(first);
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
  for (const name of ["setTimeout", "setInterval"]) {
    const start = globalThis[name];
    const kept = (callback, delay, ...rest) => {
      const [timer, places] = [start(callback, delay, ...rest), placesOf(kept)];
      if (!places) return timer;
      const fire = () => (timer._repeat || clearTimeout(timer), callback(...rest));
      timers.set(timer, { fire, delay, isLasting: isLasting(places) });
      if (timers.size > 1000) forgetFinished();
      return timer;
    };
    globalThis[name] = Object.defineProperties(kept, Object.getOwnPropertyDescriptors(start));
  }
  const sleep = promises.setTimeout;
  promises.setTimeout = function kept(delay, value, ...rest) {
    const [done, places] = [sleep(delay, value, ...rest), placesOf(kept)];
    if (!places) return done;
    const early = new Promise((resolve) =>
      timers.set(done, { fire: () => resolve(value), delay, isLasting: isLasting(places) }),
    );
    return Promise.race([done, early]).finally(() => timers.delete(done));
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
  for (const timer of timers.keys()) if (timer._destroyed) timers.delete(timer);
}

function isWaitedFor({ delay, isLasting }) {
  const isWatching = now() - firstAsked < HORIZON_MILLISECONDS;
  return !(delay > HORIZON_MILLISECONDS) && (isWatching || !isLasting);
}

/** Return one of the statuses that `late_work.py` describes. */
function status() {
  forgetFinished();
  firstAsked ??= now();
  const hasATimer = [...timers.values()].some(isWaitedFor);
  const isStarting = [...starting.values()].some((until) => now() < until);
  // A program that is given input is taken for a server, which waits for more.
  const hasAJob = [...children].some((child) => !child.stdin?.bytesWritten);
  if (isStarting || hasAJob || hasATimer) return "running";
  return dueLater().length > 0 ? "later" : hasAScheduler ? "scheduled" : "";
}

function dueLater() {
  const runsLastingWork = earlyRounds < SECONDS_OF_EARLY_ROUNDS.length;
  return [...timers.values()].filter((t) => !isWaitedFor(t) && (runsLastingWork || !t.isLasting));
}

/** Let this much time pass, so that what the agent has noted falls due. */
function putTheClockForward(milliseconds) {
  if (millisecondsAhead === 0) {
    const [read, readSteady] = [Date.now, performance.now.bind(performance)];
    Date.now = () => read() + millisecondsAhead;
    performance.now = () => readSteady() + millisecondsAhead;
    const construct = (target, given, made) =>
      Reflect.construct(target, given.length ? given : [Date.now()], made);
    globalThis.Date = new Proxy(Date, { construct });
  }
  millisecondsAhead += milliseconds;
}

/** Fire the timers, and end the sleeps, that are due later. */
function bringForward() {
  forgetFinished();
  const [due, step] = [dueLater(), SECONDS_OF_EARLY_ROUNDS[earlyRounds] * 1000];
  const skipped = due.map(({ delay, isLasting }) => Math.max(delay || 0, isLasting ? step : 0));
  if (due.length > 0) putTheClockForward(Math.max(...skipped));
  for (const { fire } of due) {
    // A timer for a call that is long over may throw or reject, which must not end the agent.
    (async () => fire())().catch(() => {});
  }
  earlyRounds++;
}

module.exports = { watch, status, bringForward };
