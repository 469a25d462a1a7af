// Keep Spec27's settings in force in the programs that a Node process starts. See `__init__.py`.
"use strict";
const children = require("node:child_process");
const { readFileSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");

// For each variable that makes an interpreter load our code: its entry, and what parts entries.
const HOOKS = {
  PYTHONPATH: [`${__dirname}/site`, ":"],
  NODE_OPTIONS: [`--require "${__dirname}/hook.cjs"`, " "],
};

/** Add our code to the variables of a Python or a Node, and return them. */
function addHooks(env) {
  for (const [name, [hook, separator]] of Object.entries(HOOKS))
    if (!env[name]?.includes(hook)) env[name] = env[name] ? hook + separator + env[name] : hook;
  return env;
}

/** Patch each way to start a program with variables of its own. */
function carryVariables() {
  const own = { ...process.env };
  function completed(env) {
    const names = readFileSync(`${__dirname}/carried.txt`, "utf8").split("\n");
    const ours = names.filter((name) => name in own).map((name) => [name, own[name]]);
    const all = { ...Object.fromEntries(ours), ...env };
    return own.NODE_OPTIONS?.includes(HOOKS.NODE_OPTIONS[0]) ? addHooks(all) : all;
  }

  const { spawn } = children.ChildProcess.prototype;
  children.ChildProcess.prototype.spawn = function (options) {
    const given = Object.fromEntries((options.envPairs ?? []).map((pair) => pair.split(/=(.*)/s, 2)));
    const envPairs = Object.entries(completed(given)).map((entry) => entry.join("="));
    return spawn.call(this, { ...options, envPairs });
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const start = children[name];
    children[name] = (...given) =>
      start(...given.map((each) => (each?.env ? { ...each, env: completed(each.env) } : each)));
  }
  syncBuiltinESMExports();
}

module.exports = { addHooks, carryVariables };
