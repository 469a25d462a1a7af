// Loads a file that is written as an ES module as one, whatever its package.json says.
import { readFileSync } from "node:fs";

export function load(url, context, next) {
  const [, extension] = /^file:(?!.*\/node_modules\/).*\.(js|ts)$/.exec(url) ?? [];
  const source = extension && readFileSync(new URL(url), "utf8");
  if (!source || !/^\s*(export\b|import\b(?!\s*\())/m.test(source)) return next(url, context);
  return { format: extension === "ts" ? "module-typescript" : "module", source, shortCircuit: true };
}
