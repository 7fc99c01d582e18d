// Simulated trucks, which post their positions over REST.
import { setTimeout as sleep } from "node:timers/promises";
import { http } from "../addresses.js";
import type { Position } from "./position.js";

/** Each truck circles some blocks of the page's map. */
interface Round {
  left: number;
  top: number;
  width: number;
  height: number;
}

const rounds: Record<string, Round> = {
  alder: { left: 100, top: 100, width: 300, height: 200 },
  birch: { left: 500, top: 100, width: 400, height: 300 },
  cedar: { left: 200, top: 400, width: 500, height: 200 },
  elm: { left: 300, top: 200, width: 300, height: 300 },
  maple: { left: 700, top: 300, width: 200, height: 300 },
  willow: { left: 100, top: 500, width: 200, height: 100 },
};

function pointAt({ left, top, width, height }: Round, distance: number): { x: number; y: number } {
  const along = distance % (2 * (width + height));
  const covered = (start: number, length: number): number => Math.min(Math.max(along - start, 0), length);
  return {
    x: left + covered(0, width) - covered(width + height, width),
    y: top + covered(width, height) - covered(2 * width + height, height),
  };
}

/** The key makes it safe to try again when an answer was lost. */
async function post(position: Position): Promise<void> {
  const request = {
    method: "POST",
    headers: { "content-type": "application/json", "idempotency-key": crypto.randomUUID() },
    body: JSON.stringify(position),
  };
  for (;;) {
    try {
      const response = await fetch(`http://${http}/v1/topics/fleet.positions.${position.truck}/messages`, request);
      const answer = await response.text();
      if (response.ok) return;
      throw new Error(answer);
    } catch (error) {
      console.error(`${position.truck} will try again: ${error}`);
      await sleep(1000);
    }
  }
}

async function drive(truck: string, round: Round): Promise<never> {
  for (let sequence = 1, distance = round.left + round.top; ; sequence++) {
    const speedKmh = Math.round(40 + 15 * Math.sin(sequence / 9 + round.left));
    distance += Math.round(speedKmh / 5);
    await post({ truck, sequence, ...pointAt(round, distance), speedKmh });
    await sleep(200);
  }
}

await Promise.all(Object.entries(rounds).map(([truck, round]) => drive(truck, round)));
