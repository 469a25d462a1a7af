// Notice when a fixture has not done what it was asked, so that its state proves nothing.
"use strict";
const { createHook } = require("node:async_hooks");
const { basename } = require("node:path");
const { pathToFileURL } = require("node:url");

const MAX_DOUBTS = 10;
// JavaScript itself throws these. Any other error is how the fixture means to answer.
const SLIPS = ["ReferenceError", "TypeError", "SyntaxError"];
const UNFINISHED = "still had a timer at work. Have it finish before it answers.";

class Doubts {
  constructor(path) {
    this.path = path;
    this.found = new Set();
    this.timers = [];
    createHook({ init: (_, type, __, timer) => type === "Timeout" && this.note(timer) }).enable();
  }

  /** Return the doubts for the host. Each is a sentence without the fixture's name. */
  asAnswer() {
    this.timers = this.timers.filter((timer) => !timer._destroyed);
    const doubts = [...this.found].slice(0, MAX_DOUBTS);
    return Buffer.from(JSON.stringify(this.timers.length ? [...doubts, UNFINISHED] : doubts));
  }

  note(timer) {
    const caller = {};
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 20; // Node's own frames come first.
    Error.captureStackTrace(caller);
    Error.stackTraceLimit = stackTraceLimit;
    if (this.lineOf(caller.stack)) this.timers.push(timer);
  }

  /** The agent may catch what the fixture throws, and only the inspector would then see it. */
  watchForSlips() {
    const inspector = (this.inspector = new (require("node:inspector").Session)());
    inspector.connect();
    inspector.on("Debugger.paused", ({ params: { data } }) => {
      const line = SLIPS.includes(data?.className) && this.lineOf(data.description);
      if (!line) return;
      const place = `line ${line} of ${basename(this.path)}`;
      this.found.add(`threw ${data.className} at ${place}. Mend that, or have it throw an Error.`);
    });
    inspector.post("Debugger.enable");
    inspector.post("Debugger.setPauseOnExceptions", { state: "all" });
  }

  /** Return the line of a stack's innermost frame that is not Node's, if that is the fixture's. */
  lineOf(stack) {
    const frames = [...String(stack).matchAll(/^ +at .*:(\d+):\d+\)?$/gm)];
    const frame = frames.find(([text]) => !/\bnode:/.test(text) && !text.includes(__dirname));
    const names = [`${this.path}:`, `${pathToFileURL(this.path)}:`];
    return frame && names.some((name) => frame[0].includes(name)) ? frame[1] : null;
  }
}

module.exports = { Doubts };
