// Learn whether the agent's loaded code names `reportToolCall`.
// If it does, a turn with no report is evidence that no tool was called.
"use strict";
const { readFileSync } = require("node:fs");
const Module = require("node:module");
const { complete } = require("./typescript.cjs");

const FUNCTION = "reportToolCall";
const MAX_FILES = 500;
const STRING_OR_COMMENT =
  /("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|(?<![:\\])\/\/.*|\/\*[^]*?\*\//g;
const RELATIVE_IMPORT = /\b(?:from|import)\s*\(?\s*["'](\.[^"'\n]*)["']/g;

let isNamed = false;

function scanSource(source) {
  if (isNamed || !source.includes(FUNCTION)) return;
  const withoutProse = (_, string) => (string?.slice(1, -1) === FUNCTION ? string : " ");
  isNamed = source.replace(STRING_OR_COMMENT, withoutProse).includes(FUNCTION);
}

/** Look at each CommonJS module as it is compiled. */
function watchScripts() {
  const compile = Module.prototype._compile;
  Module.prototype._compile = function (source, path, ...rest) {
    if (!path.startsWith(__dirname)) scanSource(String(source));
    return compile.call(this, source, path, ...rest);
  };
}

/** Node keeps no list of ES modules, so follow the relative imports from the agent's file. */
function followImports(path) {
  const files = new Set([path]);
  for (const file of files) {
    if (isNamed) return;
    const source = ignoringErrors(() => readFileSync(file, "utf8")) ?? "";
    scanSource(source);
    for (const [, name] of source.matchAll(RELATIVE_IMPORT)) {
      const locate = () => Module.createRequire(file).resolve(complete(name, file) ?? name);
      const found = files.size < MAX_FILES && ignoringErrors(locate);
      if (found) files.add(found);
    }
  }
}

function ignoringErrors(action) {
  try {
    return action();
  } catch {
    return undefined; // What only looks like an import may name no file.
  }
}

module.exports = { watchScripts, followImports, areMade: () => isNamed };
