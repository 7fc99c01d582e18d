import { unicodeEscape } from "../../lib/message/unicode-escape.js";

/** Apps choose some texts, which must not move the cursor or start a line of their own. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, unicodeEscape);
}

export function table(rows: (string | number)[][]): string {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  const widths =
    cells[0]?.map((_, column) => cells.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0)) ?? [];
  return cells
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}
