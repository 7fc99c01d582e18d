import { RelaisError } from "../errors/relais-error.js";

/** ActiveMQ repeats a message that has one of these properties. */
export const recurring = ["AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT", "AMQ_SCHEDULED_CRON"];

export function refuseRecurring(name: string): void {
  if (recurring.includes(name))
    throw new RelaisError("UNSUPPORTED", `A message can be delayed, but not repeated as ${name} asks.`);
}
