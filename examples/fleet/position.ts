/** What a truck posts, as JSON, to the topic "fleet.positions.TRUCK". */
export interface Position {
  truck: string;
  /** Counts a truck's positions from 1. */
  sequence: number;
  x: number;
  y: number;
  speedKmh: number;
}
