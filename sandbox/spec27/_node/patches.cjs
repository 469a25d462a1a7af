// Notice a fixture's patch that does not reach the agent, whose real code would then run unseen.
// After `const { refund } = require("./backend")`, a new `backend.refund` changes nothing for it.
"use strict";
const { readFileSync } = require("node:fs");
const Module = require("node:module");
const { fileURLToPath } = require("node:url");
const { isModuleNamespaceObject, isProxy } = require("node:util").types;
const { addModuleHooks } = require("./loader.cjs");

const MAX_DEPTH = 2;
const MAX_MEMBERS = 1000;
const isTheAuthors = (file) => !file.includes("/node_modules/") && !file.startsWith(__dirname);
const isObject = (value) => Object(value) === value && !isProxy(value);

/** Follows what a fixture replaces in the author's modules, until `finish`. */
class PatchWatch {
  constructor(path) {
    this.modules = []; // The exports and the source of each module that has loaded.
    this.seen = []; // Each member that may be patched, with the value that it had when last seen.
    this.owners = new Map(); // The names that each owner of those had.
    this.replaced = [];
    this.added = []; // Each function that took the place of nothing.
    this.depth = 0;
    this.isOver = false;
    this.files = new Set(); // All of the author's modules, also those that load after `finish`.
    const isWatched = (file) =>
      file !== path && isTheAuthors(file) && this.files.add(file) && !this.isOver;
    const [watch, { load }] = [this, Module.prototype];
    Module.prototype.load = function (file) {
      if (!isWatched(file)) return load.call(this, file);
      watch.begin();
      try {
        return load.call(this, file);
      } finally {
        watch.end(file, this.exports);
      }
    };
    // The hooks have each ES module call this before its own code, and with its exports after it.
    globalThis[Symbol.for("spec27.module")] = (url, exports) => {
      const file = fileURLToPath(url);
      if (isWatched(file)) exports ? this.end(file, exports) : this.begin();
    };
    if (/\bimport\b/.test(readFileSync(path, "utf8"))) this.ready = addModuleHooks("?watched");
  }

  begin() {
    if (!this.depth++) this.compare(); // What the agent's modules do to each other is no patch.
  }

  end(file, exports) {
    this.modules.push({ exports, source: readFileSync(file, "utf8") });
    if (--this.depth) return;
    this.owners = new Map();
    this.seen = this.modules.flatMap((each) => membersOf(each.exports, this.owners, MAX_DEPTH));
  }

  compare() {
    for (const member of this.seen.splice(0)) {
      const now = Object.getOwnPropertyDescriptor(member.owner, member.name);
      if (now && !Object.is(now.value, member.old))
        this.replaced.push({ ...member, isCopied: !isObject(member.old) && this.isCopied(member) });
    }
    for (const [owner, names] of this.owners)
      for (const name of Object.getOwnPropertyNames(owner))
        if (!names.has(name) && typeof valueOf(owner, name) === "function" && !Array.isArray(owner))
          this.noteAdded(owner, name);
    this.owners.clear();
  }

  noteAdded(owner, name) {
    if (name in Object(Object.getPrototypeOf(owner)) || !/^\w+$/.test(name)) return;
    // A class's field hides whatever its prototype has of that name.
    const field = new RegExp(String.raw`\b${name}\s*=(?!=)`);
    const kind = valueOf(owner, "constructor");
    this.added.push({ name, isHidden: typeof kind === "function" && field.test(String(kind)) });
  }

  /** Return the names of the added functions that the author's code cannot come to call. */
  unreachable(agentsPath) {
    if (!this.added.length) return [];
    const sources = [...this.files, agentsPath].map((file) => readFileSync(file, "utf8"));
    const isUsed = (name) => sources.some((source) => source.includes(name));
    return this.added.filter(({ name, isHidden }) => isHidden || !isUsed(name)).map((e) => e.name);
  }

  /** Whether a module has put a member in a variable, as its source says. */
  isCopied({ owner, name }) {
    if (!/^\w+$/.test(name)) return false;
    const start = String.raw`^(export )?(const|let|var)\s+`;
    const used = String.raw`[^=\n]+=(?!.*(=>|function)).*\.${name}\b`;
    const taken = new RegExp(String.raw`${start}(\{[^}]*\b${name}\b|${used})`, "m");
    const own = new RegExp(String.raw`${start}${name}\b`, "m");
    return this.modules.some(
      ({ exports, source }) => taken.test(source) || (exports === owner && own.test(source)),
    );
  }

  /** Stop watching. Returns the replaced functions, and the names of the data that is still held. */
  async finish() {
    this.compare();
    this.isOver = true;
    const [functions, data] = split(this.replaced.splice(0));
    if (data.some(({ weak }) => weak)) {
      await new Promise(setImmediate); // Until then, a new WeakRef keeps its value.
      require("node:v8").setFlagsFromString("--expose-gc");
      require("node:vm").runInNewContext("gc")();
    }
    const held = data.filter(({ weak, isCopied }) => isCopied || weak?.deref());
    return { functions, heldData: held.map(({ name }) => name) };
  }
}

/** Tell functions from data, and let go of the data, which then lasts only if a module holds it. */
function split(replaced) {
  const inForce = replaced.filter(({ owner, name, old }) => owner[name] !== old);
  const data = inForce
    .filter(({ old }) => typeof old !== "function")
    .map(({ old, ...rest }) => ({ ...rest, weak: isObject(old) ? new WeakRef(old) : null }));
  return [inForce.filter(({ old }) => typeof old === "function"), data];
}

/** Return the members of an object, of those that it holds, and of their classes. No getter runs. */
function membersOf(owner, owners, depth) {
  if (!isObject(owner) || owners.has(owner) || ArrayBuffer.isView(owner)) return [];
  owners.set(owner, new Set(Object.getOwnPropertyNames(owner)));
  const parent = Object.getPrototypeOf(owner);
  const isOfAClass = parent && Object.getPrototypeOf(parent) && typeof owner !== "function";
  const members = [owner, ...(isOfAClass ? [parent] : [])].flatMap((holder) =>
    Object.getOwnPropertyNames(holder)
      .slice(0, MAX_MEMBERS)
      .map((name) => ({ owner, name, old: valueOf(holder, name) }))
      .filter(({ name, old }) => old != null && name !== "constructor"),
  );
  const inner = depth ? members.flatMap(({ old }) => membersOf(old, owners, depth - 1)) : [];
  // An ES module's own exports cannot be replaced from outside it.
  return isModuleNamespaceObject(owner) ? inner : [...members, ...inner];
}

function valueOf(owner, name) {
  try {
    return Object.getOwnPropertyDescriptor(owner, name).value;
  } catch {
    return undefined; // It is the export of a module that is still loading.
  }
}

module.exports = { PatchWatch };
