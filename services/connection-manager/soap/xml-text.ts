/** XML 1.0 has no way to write these, not even as references. */
const uncarried = /[^\t\n\r\x20-\uD7FF\uE000-\uFFFD\u{10000}-\u{10FFFF}]/gu;

export function fitsXml(text: string): boolean {
  return text.search(uncarried) < 0;
}

/** For text that people read. */
export function madeToFit(text: string): string {
  return text.replace(uncarried, "\uFFFD");
}

/** A parser would turn a carriage return that is written as itself into a line feed. */
export function escapeXml(text: string): string {
  return text
    .replaceAll("&", "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;")
    .replaceAll('"', "&quot;")
    .replaceAll("\r", "&#13;");
}
