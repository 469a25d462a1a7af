// Tell the adapter of a command about this process's late work. See `questions.py`.
"use strict";
const { existsSync, readFileSync, renameSync, writeFileSync } = require("node:fs");
const lateWork = require("../_node/late_work.cjs");

const folder = process.env.SPEC27_QUESTIONS;
const own = `${folder}/${process.pid}`;

function question() {
  const [, number, text] = /^(\d+) (.*)/.exec(readFileSync(`${folder}/question`, "utf8"));
  return { number, text };
}

function write(text) {
  writeFileSync(`${own}.new`, text);
  renameSync(`${own}.new`, own);
}

// The first question comes before the first turn, and so its file marks the end of the load.
let hasLoaded = false;
lateWork.watch(() => (hasLoaded ||= existsSync(`${folder}/question`)));
process.on("SIGURG", () => {
  const { number, text } = question();
  if (text === "bring forward") lateWork.bringForward();
  write(`${number} ${text === "loaded" ? "" : lateWork.status()}`);
});
write("");
