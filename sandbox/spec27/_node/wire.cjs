// The guest's end of the two pipes. `_frames.py` describes a frame.
"use strict";
const { writeSync } = require("node:fs");
const { Socket } = require("node:net");
const { pack, unpack } = require("./msgpack.cjs");

const MARKER = Buffer.from("\xc1S27", "latin1");
const HEADER_BYTES = MARKER.length + 4;
const PIPE_CLOSED = 74; // EX_IOERR

class Wire {
  constructor(inbox, outbox, onMessage) {
    this.outbox = outbox;
    this.inbox = new Socket({ fd: inbox, readable: true, writable: false });
    let chunks = [];
    let size = 0;
    let needed = HEADER_BYTES;
    this.inbox.on("data", (chunk) => {
      chunks.push(chunk);
      size += chunk.length;
      while (size >= needed) {
        const data = Buffer.concat(chunks);
        chunks = [data];
        needed = HEADER_BYTES + data.readUInt32BE(MARKER.length);
        if (size < needed) return;
        const body = data.subarray(HEADER_BYTES, needed);
        chunks = [data.subarray(needed)];
        size -= needed;
        needed = HEADER_BYTES;
        onMessage(...unpack(body));
      }
    });
    for (const event of ["end", "error"]) this.inbox.on(event, () => process.exit(PIPE_CLOSED));
  }

  send(...message) {
    const body = pack(message);
    const data = Buffer.concat([MARKER, Buffer.alloc(4), body]);
    data.writeUInt32BE(body.length, MARKER.length);
    try {
      for (let at = 0; at < data.length;) at += writeSync(this.outbox, data, at);
    } catch {
      process.exit(PIPE_CLOSED);
    }
  }
}

module.exports = { Wire };
