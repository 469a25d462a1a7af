// What an agent finds at `globalThis.spec27`.
"use strict";

/**
 * Collects the messages of a service that greets first, or answers one message with several.
 * Call `push` with each message as it arrives. All times are in seconds.
 */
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

  /**
   * Wait for a message, then for more until none has come for `quiet` seconds, and return them.
   * Throws if the service has not spoken and fallen quiet within `timeout` seconds.
   */
  async gather({ quiet = 0.5, timeout = 30 } = {}) {
    const deadline = performance.now() + timeout * 1000;
    if (!(await this.#arrives(timeout)))
      throw new Error(`The service sent nothing in ${timeout} s.`);
    const gathered = [];
    do {
      gathered.push(...this.#messages.splice(0));
      if (performance.now() > deadline)
        throw new Error(`The service did not fall quiet in ${timeout} s.`);
    } while (await this.#arrives(quiet));
    return gathered;
  }

  /** Consume and return the service's greeting, if one starts within `wait` seconds. */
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
    /** Tell Spec27 that the agent called a tool, so that checks and the judge see it. */
    reportToolCall: (name, args, result) =>
      wire.send("tool", String(name), json(args), json(result)),
    /** Add `inputTokens`, `outputTokens` and `cost` to this turn's total. */
    reportUsage(usage = {}) {
      // Unknown usage that was reported as zero would satisfy every limit.
      if ((usage.inputTokens ?? usage.outputTokens ?? usage.cost ?? null) === null) return;
      const tokens = [usage.inputTokens ?? 0, usage.outputTokens ?? 0];
      const cost = usage.cost ?? null;
      const isCount = (count) => Number.isInteger(count) && count >= 0 && count < 2 ** 40;
      const isCostValid = cost === null || (typeof cost === "number" && cost >= 0 && cost < 1e12);
      if (!tokens.every(isCount) || !isCostValid) {
        throw new TypeError("reportUsage takes whole numbers of tokens and a cost, none below 0.");
      }
      wire.send("used", ...tokens, cost);
    },
  };
}

module.exports = { makeKit };
