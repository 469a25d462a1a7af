// If a file has the syntax of an ES module, load it as one, whatever its package.json says.
import { readFileSync } from "node:fs";
import { compileFunction } from "node:vm";

// With a fixture, each module also tells `patches.cjs` when it runs, and what it exports.
const IS_WATCHED = import.meta.url.endsWith("?watched");
const TELL = 'globalThis[Symbol.for("spec27.module")]';

function watched(source, url) {
  const name = JSON.stringify(url);
  const last = `import * as spec27Exports from ${name}; ${TELL}(${name}, spec27Exports);`;
  return `${TELL}(${name});${source.replace(/^\uFEFF?#!/, "//")}\n;${last}`;
}

function isModule(source, extension) {
  if (extension.startsWith("m")) return true;
  if (extension === "ts") return /(^|[;}]|\*\/)\s*(export\b|import\b(?!\s*\())/m.test(source);
  try {
    compileFunction(source.replace(/^#!/, "//"));
    return false; // It compiles as CommonJS.
  } catch {
    return true;
  }
}

export function load(url, context, next) {
  const [, extension] = /^file:(?!.*\/node_modules\/).*\.(m?[jt]s)$/.exec(url) ?? [];
  const source = extension && readFileSync(new URL(url), "utf8");
  if (!source || !isModule(source, extension)) return next(url, context);
  return {
    format: extension.endsWith("ts") ? "module-typescript" : "module",
    source: IS_WATCHED ? watched(source, url) : source,
    shortCircuit: true,
  };
}
