import type { Findings, Survey, SurveyAnswer } from "../../../gen/relais/internal/v1/inspection.js";
import type { Link } from "../../../lib/wire/link.js";

const waitMsMax = 2000;

interface Open {
  readonly awaited: Set<Link>;
  readonly found: Findings;
  readonly answer: () => void;
  waitedMs: number;
}

/** Puts one connection manager's question to all of them. One that does not answer in time is left out. */
export class Surveys {
  private readonly open = new Map<number, Open>();
  private nextId = 1;

  start(asker: Link, requestId: number, survey: Survey, links: Iterable<Link>): void {
    const [id, awaited, found] = [this.nextId++, new Set(links), { connections: [], total: 0, connectors: [] }];
    const answer = (): void => {
      this.open.delete(id);
      asker.send({ $case: "reply", value: { requestId, result: { $case: "findings", value: found } } });
    };
    this.open.set(id, { awaited, found, answer, waitedMs: 0 });
    for (const link of awaited) link.send({ $case: "survey", value: { ...survey, id } });
  }

  onAnswer(link: Link, { id, found }: SurveyAnswer): void {
    const { connections = [], total = 0, connectors = [] } = found ?? {};
    const survey = this.open.get(id);
    if (!survey?.awaited.delete(link)) return;
    survey.found.connections.push(...connections);
    survey.found.connectors.push(...connectors);
    survey.found.total += total;
    if (survey.awaited.size === 0) survey.answer();
  }

  tick(elapsedMs: number): void {
    for (const survey of this.open.values()) {
      survey.waitedMs += elapsedMs;
      if (survey.waitedMs >= waitMsMax) survey.answer();
    }
  }
}
