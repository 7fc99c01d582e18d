import { unicodeEscape } from "../lib/message/unicode-escape.js";

const levelColours: Record<string, number> = { info: 32, warn: 33, audit: 35, error: 31 };
const dim = 2;
const valueLengthMax = 120;

/** Turns one JSON line of the log into one line for people. */
export function formatForTerminal(line: string, isColoured: boolean): string {
  const { time, level, name, msg = "", ...fields } = JSON.parse(line);
  const paint = (code: number | undefined, text: string): string =>
    isColoured && code !== undefined ? `\x1b[${code}m${text}\x1b[0m` : text;
  const parts = [
    paint(dim, new Date(time).toTimeString().slice(0, 8)),
    paint(levelColours[level], level.toUpperCase().padEnd(5)),
    paint(dim, escaped(name)),
    escaped(msg),
    ...Object.entries(fields).map(([key, value]) => paint(dim, `${escaped(key)}=`) + escaped(brief(value))),
  ];
  return `${parts.join(" ")}\n`;
}

function brief(value: unknown): string {
  const text = typeof value === "string" && /^[^\s"]+$/.test(value) ? value : JSON.stringify(value);
  return text.length > valueLengthMax ? `${text.slice(0, valueLengthMax)}…` : text;
}

/** Clients choose names that are logged, and must not be able to move the cursor or forge a line. */
function escaped(text: string): string {
  return String(text).replace(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, unicodeEscape);
}
