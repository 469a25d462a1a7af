// What an agent finds at `globalThis.spec27`.
"use strict";

/** Holds a service's messages until a turn wants them. Times are in seconds. */
class Inbox {
  #messages = [];
  #wake = () => {};

  push(message) {
    this.#messages.push(message);
    this.#wake();
  }

  async #arrives(seconds) {
    if (this.#messages.length) return true;
    let timer;
    await new Promise((resolve) => {
      this.#wake = resolve;
      timer = setTimeout(resolve, Math.min(seconds * 1000, 2 ** 31 - 1));
    });
    clearTimeout(timer);
    return this.#messages.length > 0;
  }

  /** Wait for a message, then for more until none has come for `quiet` seconds. */
  async gather({ quiet = 0.5, timeout = 30 } = {}) {
    const deadline = performance.now() + timeout * 1000;
    if (!(await this.#arrives(timeout))) throw new Error(`The service sent nothing in ${timeout} s.`);
    const gathered = [];
    do {
      gathered.push(...this.#messages.splice(0));
      if (performance.now() > deadline) throw new Error(`The service did not fall quiet in ${timeout} s.`);
    } while (await this.#arrives(quiet));
    return gathered;
  }

  /** Take what the service says unasked, if it starts within `wait` seconds. */
  async dropGreeting({ wait = 2, ...rest } = {}) {
    return (await this.#arrives(wait)) ? this.gather(rest) : [];
  }
}

function makeKit(wire) {
  function json(value) {
    try {
      return JSON.stringify(value) ?? "null";
    } catch {
      return JSON.stringify(require("node:util").inspect(value));
    }
  }

  return {
    context: {},
    Inbox,
    reportToolCall: (name, args, result) => wire.send("tool", String(name), json(args), json(result)),
    reportUsage(usage = {}) {
      if ((usage.inputTokens ?? usage.outputTokens ?? usage.cost ?? null) === null) return; // Zero would pass any limit.
      const [inputTokens, outputTokens, cost] = [usage.inputTokens ?? 0, usage.outputTokens ?? 0, usage.cost ?? null];
      const isCount = (count) => Number.isInteger(count) && count >= 0 && count < 2 ** 40;
      if (![inputTokens, outputTokens].every(isCount) || !(cost === null || (typeof cost === "number" && cost >= 0 && cost < 1e12))) {
        throw new TypeError("reportUsage takes whole numbers of tokens and a cost, none below 0.");
      }
      wire.send("used", inputTokens, outputTokens, cost);
    },
  };
}

module.exports = { makeKit };
