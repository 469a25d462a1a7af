// Find the timers that an agent's turns have left running, which the host waits for at the end.
"use strict";
const { subscribe } = require("node:diagnostics_channel");
const { syncBuiltinESMExports } = require("node:module");
const timersModule = require("node:timers");
const promises = require("node:timers/promises");

// What is due later, such as the expiry of a session, is brought forward.
const HORIZON_MILLISECONDS = 5000;
// These keep the author's jobs in lists of their own, and run them by their own timers.
const SCHEDULERS = /\/node_modules\/([\w-]*cron[\w-]*|[\w-]+-scheduler?|long-timeout|agenda|bree)\//;
const timers = new Map(); // For each of the author's timers and sleeps, its delay and what ends it.
const lastingPlaces = new Set(); // Where the agent set timers as it loaded.
let [millisecondsAhead, hasAScheduler] = [0, false];
// A request is work until the gateway has had time to see it.
const UNSEEN_MILLISECONDS = { fetch: 2000, socket: 300 };
const starting = new Map(); // For each request that may be unseen, until when.
const children = new Set();
let hasBeenAsked = false;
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
      timers.set(timer, { fire, delay, callback, isLasting: isLasting(places) });
      if (timers.size > 1000) forgetFinished();
      return timer;
    };
    Object.defineProperties(kept, Object.getOwnPropertyDescriptors(start));
    globalThis[name] = timersModule[name] = kept;
  }
  watchSleeps(isLasting);
  syncBuiltinESMExports();
  watchRequests();
  watchChildren(hasLoaded);
}

/** Keep the author's waits that are promises. */
function watchSleeps(isLasting) {
  const { setTimeout: sleep, setInterval: ticks } = promises;
  function keptSleep(places, delay, value, options) {
    const done = sleep(delay, value, options);
    if (!places) return done;
    const early = new Promise((resolve) =>
      timers.set(done, { fire: () => resolve(value), delay, isLasting: isLasting(places) }),
    );
    return Promise.race([done, early]).finally(() => timers.delete(done));
  }
  // Node's own ticks cannot be made to come early, so each of the author's is a sleep.
  async function* keptTicks(...given) {
    for (;;) yield await keptSleep(...given);
  }
  promises.setTimeout = function kept(...given) {
    return keptSleep(placesOf(kept), ...given);
  };
  promises.scheduler.wait = function kept(delay, options) {
    return keptSleep(placesOf(kept), delay, undefined, options);
  };
  promises.setInterval = function kept(...given) {
    const places = placesOf(kept);
    return places ? keptTicks(places, ...given) : ticks(...given);
  };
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
    if (hasBeenAsked) starting.set("socket", now() + UNSEEN_MILLISECONDS.socket);
  });
}

function forgetFinished() {
  for (const timer of timers.keys()) if (timer._destroyed) timers.delete(timer);
}

/** Return one of the statuses that `late_work.py` describes. */
function status() {
  forgetFinished();
  hasBeenAsked = true;
  const hasATimer = [...timers.values()].some((timer) => !timer.isLasting && !isDistant(timer));
  const isStarting = [...starting.values()].some((until) => now() < until);
  // A program that is given input is taken for a server, which waits for more.
  const hasAJob = [...children].some((child) => !child.stdin?.bytesWritten);
  if (isStarting || hasAJob || hasATimer) return "running";
  if (dueLater().length > 0) return "later";
  const loops = [...timers.values()].filter(({ isLasting }) => isLasting).map(statusOfALoop);
  return [...loops, ...(hasAScheduler ? ["scheduled"] : [])].join("\0");
}

/** See `lasting_loops.py`. A sleep goes on in code whose source cannot be had. */
function statusOfALoop({ delay, callback }) {
  const source = String(callback ?? "[native code]").replace("[native code]", "unknown()");
  return `loop ${Math.floor(delay / 1000) || 0} .js function ${callback?.name}\n${source}`;
}

const isDistant = ({ delay }) => delay > HORIZON_MILLISECONDS;
const dueLater = () => [...timers.values()].filter((timer) => !timer.isLasting && isDistant(timer));

/** Let this much time pass, so that a timer finds that its time has come. */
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
  const due = dueLater();
  if (due.length > 0) putTheClockForward(Math.max(...due.map(({ delay }) => delay)));
  for (const { fire } of due) {
    // A timer for a call that is long over may throw or reject, which must not end the agent.
    (async () => fire())().catch(() => {});
  }
}

module.exports = { watch, status, bringForward };
