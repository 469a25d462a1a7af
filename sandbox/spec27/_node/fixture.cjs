// A fixture: the author's module that runs in the agent's process, before the agent loads.
"use strict";
const { Doubts } = require("./doubts.cjs");
const { ContractError } = require("./failures.cjs");
const { exportsOf } = require("./loader.cjs");

const MAX_STATE_BYTES = 16 * 2 ** 20; // `records/state.py` in the host has the same limit.

class Fixture {
  constructor(agentPath) {
    this.agentPath = agentPath;
    this.agentsError = null; // What the agent's module threw when the fixture imported it.
  }

  /** Load the fixture, and return which of `setup` and `state` it exports. */
  async load(path) {
    this.doubts = new Doubts(path);
    await this.doubts.patches.ready;
    try {
      const found = await exportsOf(path);
      this.exports = found?.setup || found?.state ? found : (found?.default ?? {});
    } catch (error) {
      await this.rethrowUnlessAgentsError(error);
      return [];
    }
    const names = ["setup", "state"].filter((name) => this.exports[name] !== undefined);
    const other = names.find((name) => typeof this.exports[name] !== "function");
    if (other)
      throw new ContractError(`${other} must be a function. Give that export another name.`);
    if (!names.length)
      throw new ContractError("It exports neither setup(given) nor state(). Add one of them.");
    return names;
  }

  /** Answer one of the host's calls, which its `protocol.py` lists. */
  async call(name, given) {
    if (name === "settle") return this.doubts.asAnswer(this.agentPath);
    if (name === "state") return stateAsJson(await this.exports.state());
    if (name === "early state") {
      // It may need what the agent makes as it loads.
      const state = await this.call("state").catch(() => Buffer.alloc(0));
      this.doubts.watchForSlips();
      await this.doubts.checkPatches();
      return state;
    }
    try {
      await this.exports.setup(JSON.parse(String(given)));
    } catch (error) {
      await this.rethrowUnlessAgentsError(error);
    }
    return Buffer.alloc(0);
  }

  /** If the agent's module throws the same error by itself, keep it as the agent's failure. */
  async rethrowUnlessAgentsError(error) {
    const own = await exportsOf(this.agentPath).then(
      () => null,
      (thrown) => thrown,
    );
    if (/read only property .* '\[object Module\]'/.test(error?.message))
      error.message += ". An ES module's export is fixed. Patch an object's method, or use a service";
    if (!own || String(own) !== String(error)) throw error;
    this.agentsError = own;
  }
}

function stateAsJson(value) {
  // JSON.stringify would turn each of these into {} or null, and so hide every change in it.
  const text = JSON.stringify(value, (key, item) => {
    if (
      item instanceof Map ||
      item instanceof Set ||
      (typeof item === "number" && !Number.isFinite(item))
    ) {
      const what = typeof item === "number" ? item : `a ${item.constructor.name}`;
      throw new ContractError(
        `state() returned a value that is not JSON data (${what}). ` +
          "Use plain objects, arrays and values.",
      );
    }
    return typeof item === "string" ? item.toWellFormed() : item;
  });
  if (!text?.startsWith("{"))
    throw new ContractError("state() must return an object of JSON data.");
  const data = Buffer.from(text);
  if (data.length > MAX_STATE_BYTES) {
    const size = (data.length / 2 ** 20).toFixed(1);
    throw new ContractError(
      `state() returned ${size} MB of JSON, and the limit is 16 MB. Leave out what cannot change.`,
    );
  }
  return data;
}

module.exports = { Fixture };
