import { isDeepStrictEqual } from "node:util";
import type { ShardRequest } from "../../../gen/relais/internal/v1/requests.js";
import type { ReplicaCopy } from "../../../gen/relais/v1/admin.js";
import type { Link } from "../../../lib/wire/link.js";
import { Surveys } from "./surveys.js";

/** The connection managers that are linked to a primary. Each link has a number that is not reused. */
export class Clients {
  onRequest: ((client: number, request: ShardRequest, attachment: Buffer) => void) | undefined;
  onGone: (client: number) => void = () => {};
  readonly links = new Map<number, Link>();
  private readonly surveys = new Surveys();
  private nextClient = 1;
  private copies: ReplicaCopy[] = [];
  private hindrance = "its primary is starting";

  add(link: Link): void {
    const client = this.nextClient++;
    this.links.set(client, link);
    link.onFrame = (frame, attachment) => {
      if (frame.$case === "surveyAnswer") this.surveys.onAnswer(link, frame.value);
      else if (frame.$case === "request" && frame.value.kind?.$case === "survey")
        this.surveys.start(link, frame.value.id, frame.value.kind.value, this.links.values());
      else if (frame.$case === "request" && this.onRequest) this.onRequest(client, frame.value, attachment);
      else if (frame.$case !== "heartbeat") link.reject(`a ${frame.$case} frame is out of place`);
    };
    link.onClose = () => {
      this.links.delete(client);
      this.onGone(client);
    };
    link.send({ $case: "hindrance", value: this.hindrance });
    link.send({ $case: "copying", value: { copies: this.copies } });
  }

  /** Connection managers hold requests back during a hindrance, so that a timeout can refuse them for certain. */
  announce(hindrance = ""): void {
    if (hindrance === this.hindrance) return;
    this.hindrance = hindrance;
    for (const link of this.links.values()) link.send({ $case: "hindrance", value: hindrance });
  }

  /** For `status`. */
  reportCopies(copies: ReplicaCopy[]): void {
    if (isDeepStrictEqual(copies, this.copies)) return;
    this.copies = copies;
    for (const link of this.links.values()) link.send({ $case: "copying", value: { copies } });
  }

  tick(elapsedMs: number): void {
    for (const link of this.links.values()) link.keepAlive(elapsedMs);
    this.surveys.tick(elapsedMs);
  }

  close(reason: string): void {
    for (const link of this.links.values()) link.refuse(reason);
    this.links.clear();
  }
}
