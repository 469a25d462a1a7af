// Notice when a fixture has not done what it was asked, so that its state proves nothing.
"use strict";
const { createHook } = require("node:async_hooks");
const { basename } = require("node:path");
const { pathToFileURL } = require("node:url");
const { PatchWatch } = require("./patches.cjs");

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
    this.patches = new PatchWatch(path);
    this.replaced = new Map(); // The name of each function that it has replaced, by breakpoint.
  }

  /** Return the doubts for the host. Each is a sentence without the fixture's name. */
  asAnswer(agentsPath) {
    for (const name of this.patches.unreachable(agentsPath))
      this.found.add(`set ${name} where the agent does not look for it. Check its name and owner.`);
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
    inspector.on("Debugger.paused", ({ params: { data, hitBreakpoints, callFrames } }) => {
      if (hitBreakpoints?.length) return this.noteRealCall(hitBreakpoints[0], callFrames);
      const line = SLIPS.includes(data?.className) && this.lineOf(data.description);
      if (!line) return;
      const place = `line ${line} of ${basename(this.path)}`;
      this.found.add(`threw ${data.className} at ${place}. Mend that, or have it throw an Error.`);
    });
    this.ownScripts = new Set();
    inspector.on("Debugger.scriptParsed", ({ params: { url, scriptId } }) => {
      if ([this.path, String(pathToFileURL(this.path))].includes(url)) this.ownScripts.add(scriptId);
    });
    inspector.post("Debugger.enable");
    inspector.post("Debugger.setPauseOnExceptions", { state: "all" });
  }

  /** Note each patch that the agent can get around. Call this after `watchForSlips`. */
  async checkPatches() {
    const { functions, heldData } = await this.patches.finish();
    for (const { name, old } of functions) this.watchForCalls(name, old);
    for (const name of heldData)
      this.found.add(
        `replaced ${name} after a module had taken the real one. Change it in place, as with ` +
          "Object.assign, or have that module look it up each time.",
      );
  }

  /** The agent may have taken a function before the fixture replaced it. */
  watchForCalls(name, real) {
    globalThis.spec27Real = real; // The inspector can only find a value by an expression.
    this.inspector.post("Runtime.evaluate", { expression: "spec27Real" }, (_, { result }) => {
      const keep = (_, set) => this.replaced.set(set?.breakpointId, name);
      const { objectId } = result;
      this.inspector.post("Debugger.setBreakpointOnFunctionCall", { objectId }, keep);
    });
    delete globalThis.spec27Real;
  }

  noteRealCall(breakpoint, frames) {
    if (frames.some(({ location }) => this.ownScripts.has(location.scriptId))) return;
    this.found.add(
      `replaced ${this.replaced.get(breakpoint)}, but the real one has run, since a module ` +
        "keeps its own reference to it. Replace it before that module loads, or use a service.",
    );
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
