// Node runs this as it starts, in a program that an agent has started.
"use strict";
const { env } = process;

require("./carry.cjs").carryVariables();
if (require("node:worker_threads").isMainThread) {
  if (env.SPEC27_TERMINAL && require("node:tty").isatty(0)) require("./idle.cjs");
  if (env.SPEC27_SEED) require("../_node/repeatable.cjs").follow(env);
  // This wraps the timers last, since it must see who has called them.
  if (env.SPEC27_QUESTIONS) require("./answers.cjs");
}
