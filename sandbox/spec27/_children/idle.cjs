// Tell `_adapters/terminal.py` when a Node program has nothing to do but wait for input.
// Node always listens to its input, so that cannot be seen from outside.
"use strict";
const { writeSync } = require("node:fs");

const MARK = "\x1b]spec27;waiting\x07";
const POLL_MILLISECONDS = 5;
const SETTLED_MILLISECONDS = 1000;
// A program may hold these for as long as it lives, as it does a server of tools.
const LASTING = /^(TTY|Pipe|Process|TCPServer|Signal)Wrap$/;

function watch(stdin) {
  let idle; // What the program holds when it is idle, once that is known.
  let [isToReport, before, sameSince] = [true, "", 0];
  void process.stderr; // Node would open it later, and it would then count as work.
  const { push } = stdin;
  stdin.push = (data, ...rest) => {
    isToReport = String(data).endsWith("\n"); // A long message comes in parts.
    return push.call(stdin, data, ...rest);
  };
  setInterval(() => {
    const isListening = stdin.readableFlowing || stdin.listenerCount("readable");
    if (!isListening || stdin.readableLength || !isToReport) return;
    const held = process.getActiveResourcesInfo().filter((kind) => kind !== "TTYWrap");
    if (String(held) !== before) [before, sameSince] = [String(held), performance.now()];
    const isSettled = performance.now() - sameSince > SETTLED_MILLISECONDS;
    if (isSettled || held.every((kind) => LASTING.test(kind))) idle ??= held;
    const count = (kinds, kind) => kinds.filter((each) => each === kind).length;
    if (idle && held.every((kind) => count(held, kind) <= count(idle, kind))) {
      isToReport = false;
      writeSync(1, MARK);
    }
  }, POLL_MILLISECONDS).unref();
}

// Reading `process.stdin` opens it, which a program such as npm, that only passes it on, must not.
const { get, ...rest } = Object.getOwnPropertyDescriptor(process, "stdin");
let stdin;
Object.defineProperty(process, "stdin", {
  ...rest,
  get() {
    if (!stdin) watch((stdin = get.call(process)));
    return stdin;
  },
});
