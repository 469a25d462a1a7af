// The part of msgpack that the wire needs: all but extension types.
"use strict";

function header(tag, size) {
  const bytes = Buffer.allocUnsafe(5);
  bytes[0] = tag;
  bytes.writeUInt32BE(size, 1);
  return bytes;
}

function pack(value) {
  if (value === null || value === undefined) return Buffer.of(0xc0);
  if (typeof value === "boolean") return Buffer.of(value ? 0xc3 : 0xc2);
  if (typeof value === "string") {
    const bytes = Buffer.from(value); // Half of a surrogate pair becomes U+FFFD.
    return Buffer.concat([header(0xdb, bytes.length), bytes]);
  }
  if (typeof value === "number" || typeof value === "bigint") return packNumber(value);
  if (value instanceof Uint8Array) return Buffer.concat([header(0xc6, value.length), value]);
  if (Array.isArray(value)) return Buffer.concat([header(0xdd, value.length), ...value.map(pack)]);
  const entries = Object.entries(value);
  return Buffer.concat([header(0xdf, entries.length), ...entries.flat().map(pack)]);
}

function packNumber(value) {
  const bytes = Buffer.allocUnsafe(9);
  if (typeof value === "number" && !Number.isSafeInteger(value)) {
    bytes[0] = 0xcb;
    bytes.writeDoubleBE(value, 1);
  } else if (value < 0) {
    bytes[0] = 0xd3;
    bytes.writeBigInt64BE(BigInt(value), 1);
  } else {
    bytes[0] = 0xcf;
    bytes.writeBigUInt64BE(BigInt(value), 1);
  }
  return bytes;
}

const CONSTANTS = { 0xc0: null, 0xc2: false, 0xc3: true };
const NUMBERS = {
  0xca: ["readFloatBE", 4],
  0xcb: ["readDoubleBE", 8],
  0xcc: ["readUInt8", 1],
  0xcd: ["readUInt16BE", 2],
  0xce: ["readUInt32BE", 4],
  0xcf: ["readBigUInt64BE", 8],
  0xd0: ["readInt8", 1],
  0xd1: ["readInt16BE", 2],
  0xd2: ["readInt32BE", 4],
  0xd3: ["readBigInt64BE", 8],
};
const SIZED = {
  0xc4: ["bytes", 1],
  0xc5: ["bytes", 2],
  0xc6: ["bytes", 4],
  0xd9: ["text", 1],
  0xda: ["text", 2],
  0xdb: ["text", 4],
  0xdc: ["array", 2],
  0xdd: ["array", 4],
  0xde: ["map", 2],
  0xdf: ["map", 4],
};

function unpack(data) {
  let at = 0;
  const take = (size) => data.subarray(at, (at += size));
  const bodies = {
    bytes: take,
    text: (size) => take(size).toString(),
    array: (size) => Array.from({ length: size }, read),
    map: (size) => Object.fromEntries(Array.from({ length: size }, () => [read(), read()])),
  };

  function read() {
    const tag = data[at++];
    if (tag < 0x80) return tag;
    if (tag < 0x90) return bodies.map(tag & 0x0f);
    if (tag < 0xa0) return bodies.array(tag & 0x0f);
    if (tag < 0xc0) return bodies.text(tag & 0x1f);
    if (tag >= 0xe0) return tag - 0x100;
    if (tag in CONSTANTS) return CONSTANTS[tag];
    if (tag in NUMBERS) {
      const [method, width] = NUMBERS[tag];
      const number = take(width)[method]();
      return Number.isSafeInteger(Number(number)) ? Number(number) : number;
    }
    const [kind, width] = SIZED[tag];
    return bodies[kind](take(width).readUIntBE(0, width));
  }

  return read();
}

module.exports = { pack, unpack };
