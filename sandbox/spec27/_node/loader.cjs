// Load the agent in whichever form it is written, and find its `process`.
"use strict";
const { existsSync, readFileSync } = require("node:fs");
const Module = require("node:module");
const { basename, dirname, extname, join } = require("node:path");
const { pathToFileURL } = require("node:url");
const { compileFunction } = require("node:vm");
const { Mistake } = require("./failures.cjs");
const { completeImports } = require("./typescript.cjs");

const HOOKS = pathToFileURL(join(__dirname, "hooks.mjs"));
const EXAMPLE = "export default async function process(input) { ... }";
const OWN_WARNINGS = /MODULE_TYPELESS_PACKAGE_JSON|Type Stripping/;

/** Node sets up its loader of ES modules at the first import, which a spare has time for. */
const warmUp = () => import(HOOKS);

function syntaxFault(source, path) {
  try {
    compileFunction(source, [], { filename: path });
    return null;
  } catch (error) {
    return error;
  }
}

function packageType(folder) {
  try {
    return JSON.parse(readFileSync(join(folder, "package.json"), "utf8")).type;
  } catch {
    return dirname(folder) === folder ? undefined : packageType(dirname(folder));
  }
}

/** CommonJS, in which Spec27's older form, a top-level `return`, is legal too. */
function runScript(source, path) {
  const script = new Module(path);
  Object.assign(script, { filename: path, paths: Module._nodeModulePaths(dirname(path)) });
  require.cache[path] = script;
  return { script, returned: script._compile(source, path, "commonjs") };
}

async function importModule(path) {
  const type = packageType(dirname(path));
  const isDetected = type === undefined && process.features.require_module;
  if (/\.[jt]s$/.test(path) && type !== "module" && !isDetected) {
    if (Module.registerHooks) Module.registerHooks(await warmUp());
    else Module.register(HOOKS);
  }
  const warn = process.emitWarning;
  process.emitWarning = (...parts) => {
    if (!OWN_WARNINGS.test(JSON.stringify(parts))) warn.apply(process, parts);
  };
  try {
    return await import(pathToFileURL(path));
  } catch (error) {
    if (error instanceof SyntaxError && !error.stack.includes(basename(path))) locate(error, path);
    throw error;
  }
}

/** Node tells where a module's syntax is wrong only as it dies, so another is asked to. */
function locate(error, path) {
  const { spawnSync } = require("node:child_process");
  const files = new Set([path]);
  for (const file of files) {
    const input = readFileSync(file, "utf8");
    const { stderr } = spawnSync(process.execPath, ["--input-type=module", "--check"], { input, encoding: "utf8" });
    if (stderr?.includes(error.message)) {
      error.stack = `${stderr.split("\n\n")[0].replace("[stdin]", file)}\n\n${error.stack}`;
      return;
    }
    for (const [, name] of input.matchAll(/(?:from|import)\s*["'](\.[^"']*js)["']/g)) {
      if (files.size < 30 && existsSync(join(dirname(file), name))) files.add(join(dirname(file), name));
    }
  }
}

async function exportsOf(path) {
  const bytes = readFileSync(path);
  if (bytes[0] >= 0xfe) throw new Mistake(`${path} is saved as UTF-16, which Node cannot run. Save it as UTF-8.`);
  if (extname(path).endsWith("ts")) {
    if (process.features.typescript) {
      completeImports();
      return importModule(path);
    }
    throw new Mistake(
      `Node ${process.version} cannot run TypeScript. Use 22.18 or later (--node PATH), or compile it to JavaScript.`,
    );
  }
  const source = bytes.toString().replace(/^\uFEFF/, "").replace(/^#!/, "//");
  if (extname(path) !== ".mjs") {
    const awaiting = `return (async () => {${source}\n})()`;
    const fault = syntaxFault(source, path);
    if (!fault || (/^return\b/m.test(source) && !syntaxFault(awaiting, path))) {
      const { script, returned } = runScript(fault ? awaiting : source, path);
      return (await returned) ?? script.exports;
    }
    if (extname(path) === ".cjs" || /^return\b/m.test(source)) throw fault;
  }
  return importModule(path);
}

/** An export, or a method of one, by a name such as `bot.answer`. */
function named(found, name, path) {
  const parts = name.split(".");
  const last = parts.pop();
  for (const top of [found, found?.default]) {
    const owner = parts.reduce((value, part) => value?.[part], top);
    if (typeof owner?.[last] === "function") return owner[last].bind(owner);
  }
  const names = functionsIn(found);
  const advice = names.length ? `It exports ${names.join(", ")}.` : "It exports none.";
  throw new Mistake(`${basename(path)} exports no function named ${name}. ${advice}`);
}

const functionsIn = (found) => Object.keys(found ?? {}).filter((name) => typeof found[name] === "function");

/** `name` is empty unless the author gave one. */
async function load(path, name) {
  const found = await exportsOf(path);
  if (name) return named(found, name, path);
  const candidates = [found, found?.default, found?.process, found?.default?.process, found?.default?.default];
  const chosen = candidates.find((candidate) => typeof candidate === "function");
  if (chosen) return chosen.bind(chosen === found?.default?.process ? found.default : found);
  const names = functionsIn(found);
  const advice = names.length ? `It exports ${names.join(", ")}. Add: export default ${names[0]}` : `Add: ${EXAMPLE}`;
  throw new Mistake(`${basename(path)} has no function as its default export. ${advice}`);
}

module.exports = { exportsOf, load, warmUp };
