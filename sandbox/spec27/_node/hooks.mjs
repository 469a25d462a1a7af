// If a file has the syntax of an ES module, load it as one, whatever its package.json says.
import { readFileSync } from "node:fs";
import { compileFunction } from "node:vm";

function isModule(source, extension) {
  if (extension === "ts") return /(^|[;}]|\*\/)\s*(export\b|import\b(?!\s*\())/m.test(source);
  try {
    compileFunction(source.replace(/^#!/, "//"));
    return false; // It compiles as CommonJS.
  } catch {
    return true;
  }
}

export function load(url, context, next) {
  const [, extension] = /^file:(?!.*\/node_modules\/).*\.(js|ts)$/.exec(url) ?? [];
  const source = extension && readFileSync(new URL(url), "utf8");
  if (!source || !isModule(source, extension)) return next(url, context);
  return {
    format: extension === "ts" ? "module-typescript" : "module",
    source,
    shortCircuit: true,
  };
}
