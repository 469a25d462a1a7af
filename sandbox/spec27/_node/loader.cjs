// Load the agent in whichever form it is written, and find its `process`.
"use strict";
const { existsSync, readFileSync } = require("node:fs");
const Module = require("node:module");
const { basename, dirname, extname, join } = require("node:path");
const { pathToFileURL } = require("node:url");
const { compileFunction } = require("node:vm");
const { ContractError } = require("./failures.cjs");
const { completeImports } = require("./typescript.cjs");

const HOOKS = pathToFileURL(join(__dirname, "hooks.mjs"));
const EXAMPLE = "export default async function process(input) { ... }";
const OWN_WARNINGS = /MODULE_TYPELESS_PACKAGE_JSON|Type Stripping/;

/** Node sets up its ES module loader at the first import. Do that while the sandbox is idle. */
const warmUp = () => import(HOOKS);

let hasHooks = false;

/** Put `hooks.mjs` in force, once. It takes its settings from `query`. */
async function addModuleHooks(query = "") {
  if (hasHooks) return;
  hasHooks = true;
  if (Module.registerHooks) Module.registerHooks(await import(HOOKS + query));
  else Module.register(HOOKS + query);
}

function syntaxErrorIn(source, path) {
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

/** Run source as CommonJS, where an agent may also give its function with a top-level `return`. */
function runScript(source, path) {
  const script = new Module(path);
  Object.assign(script, { filename: path, paths: Module._nodeModulePaths(dirname(path)) });
  require.cache[path] = script;
  return { script, returned: script._compile(source, path, "commonjs") };
}

async function importModule(path) {
  const type = packageType(dirname(path));
  const isDetected = type === undefined && process.features.require_module;
  if (/\.[jt]s$/.test(path) && type !== "module" && !isDetected) await addModuleHooks();
  const warn = process.emitWarning;
  process.emitWarning = (...parts) => {
    if (!OWN_WARNINGS.test(JSON.stringify(parts))) warn.apply(process, parts);
  };
  try {
    return await import(pathToFileURL(path));
  } catch (error) {
    if (error instanceof SyntaxError && !error.stack.includes(basename(path)))
      addErrorLocation(error, path);
    throw error;
  }
}

/** Add a syntax error's place to its stack. Node prints it only at exit, so this runs another. */
function addErrorLocation(error, path) {
  const { spawnSync } = require("node:child_process");
  const files = new Set([path]);
  for (const file of files) {
    const input = readFileSync(file, "utf8");
    const { stderr } = spawnSync(process.execPath, ["--input-type=module", "--check"], {
      input,
      encoding: "utf8",
    });
    if (stderr?.includes(error.message)) {
      error.stack = `${stderr.split("\n\n")[0].replace("[stdin]", file)}\n\n${error.stack}`;
      return;
    }
    for (const [, name] of input.matchAll(/(?:from|import)\s*["'](\.[^"']*js)["']/g)) {
      if (files.size < 30 && existsSync(join(dirname(file), name)))
        files.add(join(dirname(file), name));
    }
  }
}

/** Load a file as TypeScript, CommonJS or an ES module, and return its exports. */
async function exportsOf(path) {
  const bytes = readFileSync(path);
  if (bytes[0] >= 0xfe)
    throw new ContractError(`${path} is saved as UTF-16, which Node cannot run. Save it as UTF-8.`);
  if (extname(path).endsWith("ts")) {
    if (process.features.typescript) {
      completeImports();
      return importModule(path);
    }
    throw new ContractError(
      `Node ${process.version} cannot run TypeScript. ` +
        "Use 22.18 or later (--node PATH), or compile it to JavaScript.",
    );
  }
  const source = bytes
    .toString()
    .replace(/^\uFEFF/, "")
    .replace(/^#!/, "//");
  // A fixture may have required it, and must then share it with the conversation.
  if (require.cache[path]?.loaded && !/^return\b/m.test(source)) return require.cache[path].exports;
  if (extname(path) !== ".mjs") {
    const awaiting = `return (async () => {${source}\n})()`;
    const syntaxError = syntaxErrorIn(source, path);
    if (!syntaxError || (/^return\b/m.test(source) && !syntaxErrorIn(awaiting, path))) {
      const { script, returned } = runScript(syntaxError ? awaiting : source, path);
      return (await returned) ?? script.exports;
    }
    if (extname(path) === ".cjs" || /^return\b/m.test(source)) throw syntaxError;
  }
  return importModule(path);
}

/** Return the exported function, or method of an export, with a name such as `bot.answer`. */
function findFunction(found, name, path) {
  const parts = name.split(".");
  const last = parts.pop();
  for (const top of [found, found?.default]) {
    const owner = parts.reduce((value, part) => value?.[part], top);
    if (typeof owner?.[last] === "function") return owner[last].bind(owner);
  }
  const names = functionsIn(found);
  const advice = names.length ? `It exports ${names.join(", ")}.` : "It exports none.";
  throw new ContractError(`${basename(path)} exports no function named ${name}. ${advice}`);
}

const functionsIn = (found) =>
  Object.keys(found ?? {}).filter((name) => typeof found[name] === "function");

/** Load the agent, and return its function. `name` is empty unless the author named one. */
async function load(path, name) {
  const found = await exportsOf(path);
  if (name) return findFunction(found, name, path);
  const candidates = [
    found,
    found?.default,
    found?.process,
    found?.default?.process,
    found?.default?.default,
  ];
  const chosen = candidates.find((candidate) => typeof candidate === "function");
  if (chosen) return chosen.bind(chosen === found?.default?.process ? found.default : found);
  const names = functionsIn(found);
  const advice = names.length
    ? `It exports ${names.join(", ")}. Add: export default ${names[0]}`
    : `Add: ${EXAMPLE}`;
  throw new ContractError(`${basename(path)} has no function as its default export. ${advice}`);
}

module.exports = { addModuleHooks, exportsOf, load, warmUp };
